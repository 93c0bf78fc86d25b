"""The `fsl-jax` command. Each command's module is imported only when it runs, so that `--help` is instant."""

import importlib
import io
import sys
import warnings
from collections.abc import Sequence

from fsl_jax.cli.arguments import parse
from fsl_jax.cli.process import leave, restart_tuned, set_up_jax
from fsl_jax.cli.termination import INTERRUPTED_STATUS, leave_on_sigterm
from fsl_jax.errors import OUT_OF_SPACE, Interrupted, UserError


def execute(argv: Sequence[str]) -> int:
    """Run a command in this process, and return its exit status."""
    try:
        arguments = parse(argv)
        if arguments.command != "prepare":
            set_up_jax(arguments)
        module = "assess" if arguments.command == "evaluate" and arguments.classifier else arguments.command
        importlib.import_module(f"fsl_jax.cli.{module}").command(arguments)
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        return 141
    except (UserError, OSError) as error:
        is_full = isinstance(error, OSError) and error.errno in OUT_OF_SPACE
        remedy = ". What was saved earlier is whole. Make room, then run the same command again." if is_full else ""
        print(f"Error: {error}{remedy}", file=sys.stderr)
        return 1
    except Interrupted as interruption:
        print(interruption, file=sys.stderr)
        return INTERRUPTED_STATUS
    except KeyboardInterrupt:
        return 130
    return 0


def main(argv: Sequence[str] | None = None) -> None:
    restart_tuned()
    warnings.filterwarnings("ignore", module="PIL")  # Of damaged metadata, which costs nothing.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="surrogateescape")  # A file's name may be any bytes.
    words = sys.argv[1:] if argv is None else argv
    if words and words[0] in ("train", "evaluate"):  # What the launchers run.
        leave_on_sigterm()
    leave(execute(words))
