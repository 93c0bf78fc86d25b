"""Finding runs, and reading what they have finished."""

import re
from typing import Any, NamedTuple

from etils import epath

from fsl_jax.errors import UserError, require_format
from fsl_jax.fewshot.evidence import EVIDENCE_FILE, PICTURES_FILE
from fsl_jax.fewshot.record import RESULTS_FORMAT_VERSION
from fsl_jax.files import digest, read_json
from fsl_jax.models.encoder_file import ENCODER_FILE
from fsl_jax.run_format import upgraded

# These leave the training as it is. The data and the starting model stand in a config by their fingerprints.
BESIDE_THE_RECIPE = re.compile(
    r"seed|format_version|eval|probe|path|placement|log_every|checkpoint_every|profile_steps"
)


class FinishedRun(NamedTuple):
    config: dict[str, Any]
    results: dict[str, Any]

    @property
    def recipe(self) -> str:
        """The same for runs that differ only in their seed."""

        def essence(value: Any) -> Any:
            if not isinstance(value, dict):
                return value
            return [(key, essence(value[key])) for key in sorted(value) if not BESIDE_THE_RECIPE.fullmatch(key)]

        return digest([essence(upgraded(self.config))])


def finished_run(folder: epath.Path) -> FinishedRun | None:
    if not all((folder / name).exists() for name in ("results.json", "config.json")):
        return None
    run = FinishedRun(read_json(folder / "config.json"), read_json(folder / "results.json"))
    require_format(run.results["format_version"], RESULTS_FORMAT_VERSION, folder)
    return run._replace(results=run.results | {"run_seed": run.config["seed"]})


def runs_in(path: epath.Path) -> list[epath.Path]:
    """The run at `path`, or the runs of the study there."""
    candidates = [path] if (path / "config.json").exists() else sorted(path.glob("*"))
    runs = [run for run in candidates if (run / "config.json").exists() and "stages" in read_json(run / "config.json")]
    if not runs:
        raise UserError(f"{path} is not a run's folder. Name the --workdir of a `train` command.")
    return runs


def files_of(run: epath.Path) -> list[epath.Path]:
    """What a run has written or will write, apart from its checkpoints and its own report."""
    stages = [run / "stages" / name for name in read_json(run / "config.json")["stages"]]
    return [
        *(run / name for name in ("config.json", "metrics.jsonl", "results.json", EVIDENCE_FILE, ENCODER_FILE)),
        *(stage / name for stage in stages for name in ("summary.json", "health.json", PICTURES_FILE, ENCODER_FILE)),
    ]
