"""Training as the command does it: one run, or a study of several."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from fsl_jax.files import digest
from fsl_jax.recipe.loading import changed, load_config
from fsl_jax.recipe.run import run
from fsl_jax.recipe.run_folder import default_workdir
from fsl_jax.recipe.run_record import as_json
from fsl_jax.recipe.sweep import run_sweep, variants


def train(
    config: str | os.PathLike | ConfigDict,
    workdir: str | os.PathLike | None = None,
    changes: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Run a recipe or a study, or continue it. `changes` sets dotted keys, as --config.KEY=VALUE does.

    Returns the contents of `results.json` or `study.json`, with the folder as `workdir`.
    """
    if isinstance(config, ConfigDict):
        written, name = config, f"config-{digest([as_json(config)])[:6]}"
    else:
        written, name = load_config(os.fspath(config)), Path(config).stem
    changes = {key: os.fspath(value) if isinstance(value, Path) else value for key, value in (changes or {}).items()}
    wanted = changed(written, changes)
    folder = workdir or default_workdir(name, written, wanted)
    may_extend = bool(workdir)  # A default folder holds one recipe, so that no trial passes for it.
    if rows := variants(written, changes):
        return run_sweep(rows, folder, may_extend=may_extend) | {"workdir": os.fspath(folder)}
    return run(wanted, folder, may_extend=may_extend) | {"workdir": os.fspath(folder)}
