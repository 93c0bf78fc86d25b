"""`fsl-jax report`."""

import argparse

from fsl_jax.files import folder_path
from fsl_jax.report.finished_runs import files_of, runs_in
from fsl_jax.report.run_page import REPORT, report_page


def command(arguments: argparse.Namespace) -> None:
    named = [folder_path(run) for run in arguments.runs]
    runs = [run for path in named for run in runs_in(path)]
    output = arguments.output or (named[0] / "report.html" if len(named) == 1 else "comparison.html")
    REPORT.require_free(output, [file for run in runs for file in files_of(run)])
    REPORT.write(output, report_page(runs))
    print(output)
