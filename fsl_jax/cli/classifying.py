"""What the commands that use a classifier share: making it from the flags, and the files that they read and write."""

import argparse
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fsl_jax.console import note
from fsl_jax.data.labelled import LabelledImages
from fsl_jax.data.readers import image_files
from fsl_jax.errors import UserError
from fsl_jax.fewshot.classifier import DEFAULT_MODEL, Classifier
from fsl_jax.files import real_path
from fsl_jax.outputs import OutputKind, same_file_as


def named_images(data: str, arguments: argparse.Namespace) -> LabelledImages:
    return LabelledImages.open(data, boxes=arguments.boxes, numbering=arguments.numbering, labels=arguments.labels)


def named_classifier(arguments: argparse.Namespace) -> Classifier:
    """The saved one if one is named, or one without examples."""
    if not 0 <= arguments.threshold <= 1:
        raise UserError("--threshold must be a probability from 0 to 1.")
    framing = arguments.framing.replace("auto", "")
    if not arguments.classifier:
        classifier = Classifier(
            arguments.model or DEFAULT_MODEL,
            head=arguments.head or "auto",
            image_size=arguments.image_size,
            framing=framing or "whole",
            precision=arguments.precision or "auto",
        )
    elif arguments.model or arguments.image_size or arguments.head or framing:
        raise UserError(
            "A saved classifier holds its own model and head. Leave out --model, --image-size, --framing and --head."
        )
    else:
        classifier = Classifier.load(arguments.classifier, precision=arguments.precision)
    classifier.threshold = arguments.threshold or classifier.threshold
    classifier.unknown &= arguments.unknown
    return classifier


def mention_traits(classifier: Classifier) -> None:
    reading, classes = classifier.known.reading, classifier.classes_
    if len(classes) == 1:
        note(f"There is one class, '{classes[0]}'. Images that are unusual beside it are {classifier.unknown_}.")
    elif reading.head.transductive:
        note(f"The head {reading.head_name} is transductive: each answer depends on the other queries given with it.")
    if classifier.unknown_ not in ("unknown", -1):
        note(f"An image that belongs to no class is answered '{classifier.unknown_}'.")


class Queries:
    """The images that a command was asked about, with its outputs checked against all that it reads."""

    def __init__(self, arguments: argparse.Namespace, table: OutputKind) -> None:
        self.files = [file for path in arguments.images for file in image_files(path)]
        self.examples = named_images(arguments.support, arguments) if arguments.support else None
        self.unreadable = 0
        if arguments.sort_into:
            self._keep_apart(real_path(arguments.sort_into), arguments)
        elif arguments.link:
            raise UserError("--link needs --sort-into.")
        inputs = [
            *(os.fspath(file) for file in self.files),
            *arguments.images,
            *filter(None, [arguments.classifier, arguments.model]),
        ]
        inputs += self.examples.files if self.examples else []
        if arguments.output and arguments.contact_sheet and same_file_as(arguments.output)(arguments.contact_sheet):
            raise UserError(f"--output and --review both name {arguments.output}. Give each a file of its own.")
        if arguments.output:
            table.require_free(arguments.output, inputs)
        if arguments.contact_sheet:
            from fsl_jax.report.review import REVIEW_PAGE

            REVIEW_PAGE.require_free(arguments.contact_sheet, inputs)

    def _keep_apart(self, target: Path, arguments: argparse.Namespace) -> None:
        if any(place.is_file() for place in (target, *target.parents)):
            raise UserError(f"--sort-into needs a folder, and {arguments.sort_into} cannot be one.")
        if arguments.support and target.is_relative_to(real_path(arguments.support)):
            raise UserError("--sort-into would put guesses among the examples. Name a folder outside --support.")
        if any(real_path(path).is_relative_to(target) for path in arguments.images):
            raise UserError("--sort-into names a folder that holds the images to be sorted. Name another.")
        # What an earlier command sorted is not a new image.
        self.files = [file for file in self.files if not real_path(Path(file).parent).is_relative_to(target)]

    def skip(self, _: Any, error: UserError) -> None:
        note(str(error))
        self.unreadable += 1

    def finish(self, arguments: argparse.Namespace, folders: Iterable[tuple[Any, str]]) -> None:
        """`folders` pairs each image with the name of the folder that it would be sorted into."""
        if arguments.sort_into:
            from fsl_jax.report.sorting import sort_into

            sort_into(real_path(arguments.sort_into), folders, link=arguments.link)
        if self.unreadable:
            raise UserError(
                f"{self.unreadable} of {len(self.files):,} images could not be read and have no row. The rest are done."
            )
