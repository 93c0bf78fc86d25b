"""`fsl-jax train`."""

import argparse
from pathlib import Path

import jax

from fsl_jax.cli.process import mention_a_full_disk_once
from fsl_jax.errors import UserError
from fsl_jax.recipe.dry_run import dry_run
from fsl_jax.recipe.loading import changed, load_config
from fsl_jax.recipe.run import run
from fsl_jax.recipe.run_folder import default_workdir
from fsl_jax.recipe.sweep import run_sweep, variants
from fsl_jax.report.tables import accuracy_table, as_text, provenance, stage_rows


def command(arguments: argparse.Namespace) -> None:
    mention_a_full_disk_once()
    written = load_config(arguments.config)
    config = changed(written, arguments.changes)
    if arguments.dry_run:
        for line in dry_run(config, arguments.devices, arguments.target):
            print(line, flush=True)
        return
    if arguments.target:
        raise UserError("--target belongs with --dry-run. A real run uses the devices that it finds.")
    workdir = arguments.workdir or default_workdir(Path(arguments.config).stem, written, config)
    may_extend = bool(arguments.workdir)  # A default folder holds one recipe, so that no trial passes for it.
    study_rows = variants(written, arguments.changes)
    if study_rows:
        study = run_sweep(study_rows, workdir, may_extend=may_extend)
        rows, results, compared_with = study["rows"], study["last_run"], "first row"
    else:
        results = run(config, workdir, may_extend=may_extend)
        rows, compared_with = stage_rows(results), "stage before"
    if jax.process_index() > 0:
        return
    if results["few_shot"]:
        print(as_text(accuracy_table(rows)), end="\n\n")
    if any("gain" in entry for row in rows for entry in row.get("few_shot", [])):
        print(f"In brackets: the change from the {compared_with}, paired on the same episodes.")
    if (repeats := max(map(len, study_rows.values()), default=1)) > 1:
        print(f"Each row is the mean of {repeats} runs, and its intervals are over those runs.")
    print(*provenance(results), f"Saved in {workdir}", sep="\n")
