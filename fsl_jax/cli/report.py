"""`fsl-jax report`."""

import argparse

from etils import epath

from fsl_jax.report.run_page import runs_in, write_report


def command(arguments: argparse.Namespace) -> None:
    named = [epath.Path(run) if "://" in run else epath.Path(run).expanduser().resolve() for run in arguments.runs]
    output = arguments.output or (named[0] / "report.html" if len(named) == 1 else "comparison.html")
    write_report([run for path in named for run in runs_in(path)], output)
    print(output)
