"""Every command's flags."""

import argparse
from collections.abc import Sequence

from fsl_jax.errors import UserError

MODEL_HELP = "a run's folder, a hub id such as facebook/dinov2-small, or a folder of such weights"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="fsl-jax", description="Few-shot image classification in JAX.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, epilog: str | None = None) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, epilog=epilog, allow_abbrev=False)

    train = command("train", "Run a recipe or a study, or continue it.", "Set any key with --config.KEY=VALUE.")
    train.add_argument("--config", required=True, help="a config file, or a shipped config's name")
    train.add_argument("--workdir", help="the run's folder (default: under runs/)")

    evaluate = command("evaluate", "Measure few-shot accuracy over seeded episodes.")
    evaluate.add_argument("--model", required=True, help=MODEL_HELP)
    evaluate.add_argument("--data", required=True, help="a dataset's name, or a folder of class folders")
    evaluate.add_argument("--from", dest="source", default="", metavar="PATH", help="your copy of a named dataset")
    evaluate.add_argument("--split", choices=["train", "val", "test", "all"], help="default: classes new to the model")
    evaluate.add_argument("--resplit", action="store_true", help="pool the source's splits and split by class anew")
    evaluate.add_argument("--way", type=int, default=5)
    evaluate.add_argument("--shot", type=int, nargs="+", default=[1, 5])
    evaluate.add_argument("--queries", type=int, default=15, help="for each class")
    evaluate.add_argument("--head", nargs="+", default=[], help="one or more, scored on the same episodes")
    evaluate.add_argument("--episodes", type=int, default=10_000)
    evaluate.add_argument("--images-per-class", type=int, default=0, help="embed only this many (default: all)")
    evaluate.add_argument("--image-size", type=int, help="default: the model's own")
    evaluate.add_argument("--distortion", default="none", help="a change to the queries, such as dark or zoom_out")
    evaluate.add_argument("--seed", type=int, default=0)
    evaluate.add_argument("--json", action="store_true")
    return parser


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """The flags, with every `--config.KEY=VALUE` collected in `changes`."""
    words, rest, changes = iter(argv), [], {}
    for word in words:
        if word.startswith("--config.") and argv[0] == "train":
            key, equals, value = word.removeprefix("--config.").partition("=")
            changes[key] = value if equals else next(words, "--")
            if not equals and changes[key].startswith("--"):
                raise UserError(f"{word} needs a value, as in {word}=VALUE.")
        else:
            rest.append(word)
    return _parser().parse_args(rest, argparse.Namespace(changes=changes))
