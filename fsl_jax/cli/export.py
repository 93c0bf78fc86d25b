"""`fsl-jax export`."""

import argparse
import logging

from fsl_jax.fewshot.classifier import Classifier
from fsl_jax.fewshot.export import EXPORT, export_onnx


def command(arguments: argparse.Namespace) -> None:
    EXPORT.require_free(arguments.output, [arguments.classifier])
    # The converter logs a traceback for each of its plugins, for libraries not used here, that fails to load.
    for library in ("jax2onnx", "onnx_ir"):
        logging.getLogger(library).setLevel(logging.ERROR)
    classifier = Classifier.load(arguments.classifier)
    classifier.unknown &= arguments.unknown
    difference = export_onnx(classifier, arguments.output, int8=arguments.int8)
    side = classifier.encoder.image_size
    print(f"Wrote {arguments.output}: uint8 (batch, {side}, {side}, 3) to a probability for each answer.")
    print(f"onnxruntime's differ from fsl_jax's by at most {difference:.1g}{', in float32' * arguments.int8}.")
