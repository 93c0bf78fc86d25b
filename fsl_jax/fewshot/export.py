"""A classifier as one ONNX file: normalisation, network, head and class names."""

import json
import os
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
from jax.extend.core import jaxpr_as_fun
from jaxtyping import Array, Float, UInt8

from fsl_jax.errors import UserError, needs_extra
from fsl_jax.fewshot.classifier import FewShotClassifier
from fsl_jax.fewshot.fitted import FittedHead
from fsl_jax.ops import traced_for
from fsl_jax.outputs import OutputKind, first_bytes

TOLERANCE = 1e-3
GRAPH_NAME = "fsl_jax_classifier"


def _is_export(path: Path) -> bool:
    # The tag of ONNX's first field, which spares reading a large file of another kind.
    if first_bytes(path, 1) != b"\x08":
        return False
    with needs_extra("onnx", "Export"):
        import onnx
        from google.protobuf.message import DecodeError
    try:
        return onnx.load_from_string(path.read_bytes()).graph.name == GRAPH_NAME
    except DecodeError:
        return False


EXPORT = OutputKind("an exported classifier", _is_export)


def _query_by_query(fitted: FittedHead) -> Callable[[Array], Array]:
    """An inductive head, with all that depends on the examples alone computed, so the file needs no solver for it."""

    def one_query(features: Array) -> Array:
        with jax.ensure_compile_time_eval():
            return fitted.logits(features[None])[0]

    with jax.disable_jit():
        program = jax.make_jaxpr(one_query)(fitted.support[0])
    return jax.vmap(lambda features: jaxpr_as_fun(program)(features)[0])


def export_onnx(classifier: FewShotClassifier, path: str | os.PathLike) -> float:
    """Write the file once onnxruntime agrees with JAX on it. Returns their largest difference in probability."""
    with needs_extra("onnx", "Export"):
        import jax2onnx
        import onnx
        import onnxruntime

    encoder, fitted = classifier.encoder.replace(precision="float32"), classifier.fitted
    logits = fitted.logits if fitted.head.transductive else _query_by_query(fitted)

    def probabilities(images: UInt8[Array, "b h w 3"]) -> Float[Array, "b classes"]:
        return jax.nn.softmax(logits(fitted.head.reads(encoder.activations(images))))

    shape = (encoder.image_size, encoder.image_size, 3)
    try:
        # The converter cannot follow a nested `jit` under jax 0.11.
        with traced_for("any"), jax.disable_jit():
            model = jax2onnx.to_onnx(
                probabilities,
                [jax.ShapeDtypeStruct(("batch", *shape), np.uint8)],
                model_name=GRAPH_NAME,
                input_names=["images"],
                output_names=["probabilities"],
            )
    except (NotImplementedError, TypeError, ValueError, jax.errors.InconclusiveDimensionOperation) as error:
        raise UserError(
            f"The backbone {encoder.architecture.backbone} with the head {classifier.head_name} cannot be written as "
            f"ONNX for batches of any size ({str(error).splitlines()[0]}). Fit with another --head or --model."
        ) from None
    names = json.dumps(classifier.classes_.tolist(), ensure_ascii=False)
    onnx.helper.set_model_props(model, {"classes": names, "pretrained_on": encoder.provenance.pretrained_on})
    content = model.SerializeToString()

    rng = np.random.default_rng(0)
    # Noise on three different tints, since noise alone would look the same to the model each time.
    images = rng.integers(0, 128, (3, 1, 1, 3), np.uint8) + rng.integers(0, 128, shape, np.uint8)
    (exported,) = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"]).run(
        None, {"images": images}
    )
    with jax.default_matmul_precision("highest"):
        difference = float(np.abs(exported - jax.jit(probabilities)(images)).max())
    if not difference < TOLERANCE:
        raise UserError(f"The exported model's probabilities are off by {difference:.2g}, so it was not written.")
    EXPORT.write(path, content)
    return difference
