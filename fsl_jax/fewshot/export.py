"""A classifier as one ONNX file: normalisation, network, head and class names."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun
from jaxtyping import Array, Float, UInt8

from fsl_jax.errors import UserError, needs_extra
from fsl_jax.fewshot.classifier import Classifier
from fsl_jax.fewshot.fitted import FittedHead
from fsl_jax.heads import one_class
from fsl_jax.heads.views import last_layer
from fsl_jax.models.encoder import Encoder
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
        program = jax.make_jaxpr(one_query)(fitted.support[0].astype(np.float32))
    return jax.vmap(lambda features: jaxpr_as_fun(program)(features)[0])


def _probabilities(
    classifier: Classifier, encoder: Encoder, logits: Any, images: UInt8[Array, "b h w 3"]
) -> tuple[Array, Array]:
    """The answers, where `unknown` is a last column that takes the whole row, and the scores that it would hide."""
    fitted, activations = classifier.known.fitted, encoder.activations(images)
    if fitted.has_one_class:
        matched = one_class.matched_patches(fitted.learnt)
        unusualness, _ = one_class.unusual_patches(fitted.learnt, matched, last_layer(activations))
        usual, scores = one_class.usual_chance(unusualness)[:, None], 1 / (1 + unusualness)
        if not _has_unknown(classifier):
            return usual, scores
        is_unknown = classifier.are_unknown(usual, unusualness)[:, None].astype(usual.dtype)
        return jnp.concatenate([usual, is_unknown], 1), scores
    features = fitted.head.reads(activations)
    shares = jax.nn.softmax(logits(features))
    if not _has_unknown(classifier):
        return shares, shares
    told = fitted.head.unusualness(fitted.support, fitted.learnt, features) if classifier.unknown else None
    is_unknown = classifier.are_unknown(shares, 0 if told is None else told)[:, None].astype(shares.dtype)
    return jnp.concatenate([shares * (1 - is_unknown), is_unknown], 1), shares


def _has_unknown(classifier: Classifier) -> bool:
    return classifier.threshold > 0 or (classifier.unknown and "limit" in classifier.known.fitted.learnt)


def export_onnx(classifier: Classifier, path: str | os.PathLike, *, int8: bool = False) -> float:
    """Write the file once onnxruntime agrees with JAX on it. Returns their largest difference in probability."""
    with needs_extra("onnx", "Export"):
        import jax2onnx
        import onnx
        import onnxruntime

    encoder, reading = classifier.encoder.replace(precision="float32"), classifier.known.reading
    fitted = classifier.known.fitted
    logits = fitted.logits if fitted.head.transductive or fitted.has_one_class else _query_by_query(fitted)

    def probabilities(images: UInt8[Array, "b h w 3"]) -> tuple[Float[Array, "b answers"], Array]:
        answers, scores = _probabilities(classifier, encoder, logits, images)
        return answers, 1 - scores  # Two outputs may not be one tensor.

    shape = (encoder.image_size, encoder.image_size, 3)
    try:
        # The converter cannot follow a nested `jit` under jax 0.11.
        with traced_for("any"), jax.disable_jit():
            model = jax2onnx.to_onnx(
                probabilities,
                [jax.ShapeDtypeStruct(("batch", *shape), np.uint8)],
                model_name=GRAPH_NAME,
                input_names=["images"],
                output_names=["probabilities", "check"],
            )
    except (NotImplementedError, TypeError, ValueError, jax.errors.InconclusiveDimensionOperation) as error:
        raise UserError(
            f"The backbone {encoder.architecture.backbone} with the head {reading.head_name} cannot be written as "
            f"ONNX for batches of any size ({str(error).splitlines()[0]}). Fit with another --head or --model."
        ) from None
    names = classifier.classes_.tolist() + [classifier.unknown_] * _has_unknown(classifier)
    notes = {"classes": json.dumps(names, ensure_ascii=False), "ranges": json.dumps(reading.decoder.ranges)}
    notes |= {"framing": reading.decoder.framing, "pretrained_on": encoder.provenance.pretrained_on}
    onnx.helper.set_model_props(model, notes)

    rng = np.random.default_rng(0)
    # Noise on three different tints, since noise alone would look the same to the model each time.
    images = rng.integers(0, 128, (3, 1, 1, 3), np.uint8) + rng.integers(0, 128, shape, np.uint8)
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    with jax.default_matmul_precision("highest"):
        pairs = zip(session.run(None, {"images": images}), jax.jit(probabilities)(images), strict=True)
        difference = float(np.max([np.abs(exported - expected).max() for exported, expected in pairs]))
    if not difference < TOLERANCE:
        raise UserError(f"The exported model's probabilities are off by {difference:.2g}, so it was not written.")
    del model.graph.output[1:]
    if int8:
        from fsl_jax.fewshot.onnx_int8 import store_in_int8

        store_in_int8(model, encoder)
    EXPORT.write(path, model.SerializeToString())
    return difference
