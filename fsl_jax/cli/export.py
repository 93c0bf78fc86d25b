"""`fsl-jax export`."""

import argparse

from fsl_jax.fewshot.classifier import FewShotClassifier
from fsl_jax.fewshot.export import export_onnx
from fsl_jax.files import require_writable


def command(arguments: argparse.Namespace) -> None:
    require_writable(arguments.output)
    classifier = FewShotClassifier.load(arguments.classifier)
    difference = export_onnx(classifier, arguments.output)
    side = classifier.encoder.card.image_size
    print(
        f"Wrote {arguments.output}: uint8 images (batch, {side}, {side}, 3) to {len(classifier.classes_)} probabilities."
    )
    print(f"onnxruntime's differ from fsl_jax's by at most {difference:.1g}.")
