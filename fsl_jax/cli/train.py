"""`fsl-jax train`."""

import argparse

import jax

from fsl_jax.cli.process import mention_a_full_disk_once
from fsl_jax.errors import UserError
from fsl_jax.recipe.dry_run import dry_run
from fsl_jax.recipe.loading import changed, load_config
from fsl_jax.recipe.training import train
from fsl_jax.report.tables import accuracy_table, as_text, provenance, stage_rows


def command(arguments: argparse.Namespace) -> None:
    mention_a_full_disk_once()
    if arguments.dry_run:
        config = changed(load_config(arguments.config), arguments.changes)
        for line in dry_run(config, arguments.devices, arguments.target):
            print(line, flush=True)
        return
    if arguments.target:
        raise UserError("--target belongs with --dry-run. A real run uses the devices that it finds.")
    outcome = train(arguments.config, arguments.workdir, arguments.changes)
    if "rows" in outcome:
        rows, results, compared_with = outcome["rows"], outcome["last_run"], "first row"
    else:
        rows, results, compared_with = stage_rows(outcome), outcome, "stage before"
    if jax.process_index() > 0:
        return
    if results["few_shot"]:
        print(as_text(accuracy_table(rows)), end="\n\n")
    if any("gain" in entry for row in rows for entry in row.get("few_shot", [])):
        print(f"In brackets: the change from the {compared_with}, paired on the same episodes.")
    if (repeats := max((len(entry.get("runs", ())) for entry in rows[0].get("few_shot", [])), default=1)) > 1:
        print(f"Each row is the mean of {repeats} runs, and its intervals are over those runs.")
    print(*provenance(results), f"Saved in {outcome['workdir']}", sep="\n")
