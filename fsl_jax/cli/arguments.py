"""Every command's flags."""

import argparse
from collections.abc import Sequence
from typing import Any

from fsl_jax.errors import UserError

MODEL_HELP = "a run's folder, a hub id such as facebook/dinov2-small, or a folder of such weights"
SUPPORT_HELP = "the examples: a folder with a subfolder for each class, or any other data that `prepare` takes"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="fsl-jax", description="Few-shot image classification in JAX.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, epilog: str | None = None) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, epilog=epilog, allow_abbrev=False)

    train = command("train", "Run a recipe or a study, or continue it.", "Set any key with --config.KEY=VALUE.")
    train.add_argument("--config", required=True, help="a config file, or a shipped config's name")
    train.add_argument("--workdir", help="the run's folder (default: under runs/)")

    train.add_argument(
        "--dry-run", action="store_true", help="check the config and print a step's costs; needs no data"
    )
    train.add_argument("--devices", type=int, default=1, help="for --dry-run: how many devices to plan for")
    train.add_argument("--target", default="", help="for --dry-run: compile for h100, or a TPU slice such as v5e:4x4")

    prepare = command("prepare", "Decode a dataset into the cache, and say what was found.")
    prepare.add_argument("name", metavar="NAME", help="a benchmark, glyphs, tfds:NAME, or the path of your own data")
    prepare.add_argument("--image-size", type=int, default=84, help="the side stored, if the images have as much")

    evaluate = command(
        "evaluate", "Compare models and heads on seeded episodes, or score a saved classifier on labelled images."
    )
    scored = evaluate.add_mutually_exclusive_group(required=True)
    scored.add_argument("--model", nargs="+", action="extend", help=f"one or more of: {MODEL_HELP}")
    scored.add_argument("--classifier", metavar="SAVED", help="or score this classifier itself, on all of the data")
    evaluate.add_argument("--data", nargs="+", action="extend", required=True, help="datasets' names, or their paths")
    evaluate.add_argument("--split", choices=["train", "val", "test", "all"], help="default: classes new to the model")
    evaluate.add_argument(
        "--way", type=lambda way: int(way) if way.isdecimal() else way, default=5, help="a number, all, or meta-dataset"
    )
    evaluate.add_argument("--shot", type=int, nargs="+", default=[1, 5])
    evaluate.add_argument("--queries", type=int, help="for each class (default: 15)")
    evaluate.add_argument("--head", nargs="+", default=[], help="one or more, scored on the same episodes")
    evaluate.add_argument("--episodes", type=int, help="default: 10,000, or 600 where the way is no number")
    evaluate.add_argument("--images-per-class", type=int, help="embed only this many (default: all)")
    evaluate.add_argument("--image-size", type=int, help="default: the model's own")
    evaluate.add_argument("--distortion", default="none", help="a change to the queries, such as dark or zoom_out")
    evaluate.add_argument("--seed", type=int, help="of the episodes")
    evaluate.add_argument("--format", choices=["text", "json", "csv", "markdown", "latex"], default="text")
    evaluate.add_argument("--json", action="store_true", help="short for --format json")
    evaluate.add_argument(
        "--unbalanced", dest="imbalance", action="store_const", const=0.5, default=0.0, help="uneven numbers of queries"
    )

    scoring = evaluate.add_argument_group("with --classifier")
    scoring.add_argument("--wanted-precision", type=float, default=0.95, help="find the threshold that reaches it")
    evaluate.add_argument("--output", metavar="FILE", help="also write it as .html, .json, .csv, .md, .tex or .txt")

    predict = command("predict", "Name new images, from a few examples of each class.")
    predict.add_argument("--top-k", type=int, default=1, help="rows for each image, likeliest first")
    predict.add_argument("--json", action="store_true", help="give every class's probability, as JSON")

    suggest = command("suggest", "Pick the images most worth labelling. With no examples yet, group them too.")
    suggest.add_argument("--count", type=int, default=20, help="how many to pick")
    suggest.add_argument("--groups", type=int, default=0, help="with no examples (default: as many as stand apart)")

    for asking in (predict, suggest):
        known = asking.add_mutually_exclusive_group(required=asking is predict)
        known.add_argument("--support", metavar="DATA", help=SUPPORT_HELP)
        known.add_argument("--classifier", metavar="SAVED", help="a file that `fit` wrote")
        asking.add_argument("images", nargs="+", metavar="IMAGES_OR_FOLDERS")
        asking.add_argument("--output", metavar="FILE.csv", help="default: standard output")
        asking.add_argument(
            "--review",
            "--contact-sheet",
            dest="contact_sheet",
            metavar="FILE.html",
            help="a page to review and label them",
        )
        asking.add_argument("--sort-into", metavar="DIR", help="copy each image into a folder named for its answer")
        asking.add_argument("--link", action="store_true", help="with --sort-into: make links in place of copies")

    fit = command("fit", "Save a classifier made from a few examples of each class, or change a saved one.")
    fit.add_argument("--support", metavar="DATA", help=SUPPORT_HELP)
    fit.add_argument("--classifier", metavar="SAVED", help="add the examples to this classifier")
    fit.add_argument("--output", required=True, metavar="SAVED")
    fit.add_argument("--remove-class", nargs="+", action="extend", default=[], metavar="CLASS")
    fit.add_argument("--remove-example", nargs="+", action="extend", default=[], metavar="PATH")
    fit.add_argument("--rename", nargs=2, action="append", default=[], metavar=("OLD", "NEW"), help="or merge")
    fit.add_argument("--tune", action="store_true", help="also tune the model, if held-out examples say that it helps")

    export = command("export", "Write a saved classifier as one ONNX file.")
    export.add_argument("classifier", metavar="SAVED")
    export.add_argument("--output", required=True, metavar="FILE.onnx")
    export.add_argument("--int8", action="store_true", help="smaller, and slightly less exact")

    report = command("report", "Write one HTML page for a run, or for several side by side.")
    report.add_argument("runs", nargs="+", metavar="RUN", help="a run's folder, or a study's")
    report.add_argument("--output", metavar="FILE.html", help="default: RUN/report.html, or comparison.html")

    for reader in (prepare, evaluate):
        reader.add_argument("--from", dest="source", default="", metavar="PATH", help="your copy of a named dataset")
        reader.add_argument("--resplit", action="store_true", help="pool the source's splits and split by class anew")
    for reader in (prepare, evaluate, predict, suggest, fit):
        reader.add_argument("--boxes", action="store_true", help="crop CUB's images to their bounding boxes")
        reader.add_argument(
            "--numbering",
            choices=["auto", "shared", "separate"],
            default="auto",
            help="for classes without names: whether a number means one class in every split",
        )
        reader.add_argument(
            "--labels", default="auto", help="where the classes are: folders, subfolders, none, or a table's column"
        )
        reader.add_argument(
            "--framing",
            choices=["auto", "whole", "centre"],
            default="auto",
            help="default: the whole image, but a benchmark's centre square",
        )
    for answering in (predict, suggest, fit, evaluate, export):
        answering.add_argument(
            "--no-unknown", dest="unknown", action="store_false", help="give a class even to an image like no example"
        )
    for running in (predict, suggest, fit, evaluate):
        running.add_argument("--threshold", type=float, default=0.0, help='answer "unknown" below this probability')
        running.add_argument(
            "--precision",
            choices=["auto", "float32", "mixed", "int8", "bfloat16"],
            help="default: auto, the fastest here",
        )
    for classifying in (predict, suggest, fit):
        classifying.add_argument("--model", help=f"{MODEL_HELP} (default: DINOv2-S)")
        classifying.add_argument("--head", help="any that `evaluate` takes (default: adaptive)")
        classifying.add_argument("--image-size", type=int, help="default: the model's own")
    for scaled in (train, evaluate):
        hosts = scaled.add_argument_group("several processes")
        hosts.add_argument("--distributed", action="store_true", help="join the others of this Slurm job or TPU slice")
        hosts.add_argument("--coordinator", metavar="HOST:PORT", help="or join by hand: where process 0 listens")
        hosts.add_argument("--processes", type=int)
        hosts.add_argument("--process-id", type=int)
    return parser


def reading_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The flags that say how data is read, under the names that `open_dataset` takes."""
    return {key: getattr(arguments, key) for key in ("boxes", "resplit", "numbering", "labels", "framing")}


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
