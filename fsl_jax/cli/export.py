"""`fsl-jax export`."""

import argparse
import logging

from fsl_jax.fewshot.classifier import FewShotClassifier
from fsl_jax.fewshot.export import EXPORT, export_onnx


def command(arguments: argparse.Namespace) -> None:
    EXPORT.require_free(arguments.output, [arguments.classifier])
    # The converter logs a traceback for each of its plugins, for libraries not used here, that fails to load.
    for library in ("jax2onnx", "onnx_ir"):
        logging.getLogger(library).setLevel(logging.ERROR)
    classifier = FewShotClassifier.load(arguments.classifier)
    difference = export_onnx(classifier, arguments.output)
    side = classifier.encoder.image_size
    print(f"Wrote {arguments.output}: uint8 (batch, {side}, {side}, 3) to {len(classifier.classes_)} probabilities.")
    print(f"onnxruntime's differ from fsl_jax's by at most {difference:.1g}.")
