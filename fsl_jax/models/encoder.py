"""An encoder: one backbone or two towers, with how to feed them and what they have seen."""

from contextlib import AbstractContextManager
from functools import partial
from typing import Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, UInt8

from fsl_jax.activations import Activations
from fsl_jax.arrays import filled, named_arrays
from fsl_jax.augment import resize
from fsl_jax.augment.geometry import to_unit_range
from fsl_jax.errors import UserError
from fsl_jax.models.description import Architecture, Preprocessing, Provenance
from fsl_jax.models.layers import Backbone, Training
from fsl_jax.ops import NARROW_PRECISIONS, PRECISIONS, products_are_narrow, settled_precision
from fsl_jax.sharding import spread_rows

Role = Literal["support", "query"]
type Pixels = UInt8[Array | np.ndarray, "b h w 3"] | Float[Array | np.ndarray, "b h w 3"]


class Card(NamedTuple):
    """What to quote of an encoder beside its results."""

    backbone: str
    image_size: int
    pretrained_on: str
    trained_on: tuple[str, ...]


class Encoder(nnx.Module):
    def __init__(
        self,
        architecture: Architecture,
        preprocessing: Preprocessing,
        provenance: Provenance | None = None,
        *,
        precision: str = "auto",
        rngs: nnx.Rngs,
    ) -> None:
        self.architecture, self.preprocessing, self.provenance = architecture, preprocessing, provenance or Provenance()
        self.precision = self.settled(precision)
        build = partial(architecture.backbone_class(), **architecture.all_options(), rngs=rngs)
        self.query: Backbone = build()
        self.support = build(depths=architecture.support_depths) if architecture.support_depths else None
        self._require_side(self.image_size)

    @classmethod
    def blank(
        cls,
        architecture: Architecture,
        preprocessing: Preprocessing,
        provenance: Provenance | None = None,
        precision: str = "auto",
    ) -> "Encoder":
        """An encoder with shapes in place of arrays."""
        return nnx.eval_shape(
            lambda: cls(architecture, preprocessing, provenance, precision=precision, rngs=nnx.Rngs(0))
        )

    def replace(
        self,
        *,
        preprocessing: Preprocessing | None = None,
        provenance: Provenance | None = None,
        precision: str | None = None,
    ) -> "Encoder":
        """A copy that shares this one's arrays."""
        copy = nnx.clone(self)
        copy.preprocessing = preprocessing or self.preprocessing
        copy.provenance = provenance or self.provenance
        took_int8 = self.precision == "int8" and self.settled("auto") == "int8"
        copy.precision = copy.settled(precision or ("auto" if took_int8 else self.precision))
        copy._require_side(copy.image_size)
        return copy

    def rebuilt(self, architecture: Architecture, arrays: dict[str, Array] | None = None) -> "Encoder":
        """Another network around these arrays, which are this one's own by default."""
        blank = Encoder.blank(architecture, self.preprocessing, self.provenance, self.precision)
        return filled(blank, arrays or named_arrays(self), "the model")

    def settled(self, precision: str) -> str:
        """`auto` takes int8 only for the weights whose accuracy has been measured in it: DINOv2-S's, at 224 px."""
        is_dinov2 = self.provenance.pretrained_on.startswith("LVD-142M") and not self.provenance.trained_on
        is_small = self.architecture.options.get("width") == 384 and not self.architecture.options.get("registers")
        return settled_precision(precision, bears_int8=is_dinov2 and is_small and self.image_size == 224)

    def in_own_precision(self) -> AbstractContextManager:
        return products_are_narrow(self.precision in NARROW_PRECISIONS)

    @property
    def dtype(self) -> str:
        return PRECISIONS[self.precision]

    @property
    def card(self) -> Card:
        provenance = self.provenance
        return Card(self.architecture.backbone, self.image_size, provenance.pretrained_on, provenance.trained_on)

    @property
    def image_size(self) -> int:
        return self.preprocessing.image_size

    @property
    def feature_count(self) -> int:
        return self.query.feature_count(self.image_size)

    @property
    def is_dual(self) -> bool:
        return self.support is not None

    def tower(self, role: Role) -> Backbone:
        return self.support if role == "support" and self.support is not None else self.query

    def normalise(self, pixels: Float[Array, "b h w 3"]) -> Array:
        mean, std = np.array([self.preprocessing.mean, self.preprocessing.std], np.float32)
        return spread_rows(((pixels - mean) / std).astype(self.dtype))

    def __call__(
        self, pixels: Float[Array, "b h w 3"], role: Role = "query", training: Training | None = None
    ) -> Float[Array, "b features"]:
        """Pooled features of images in [0, 1] that already have the size wanted."""
        return self.tower(role)(self.normalise(pixels), training)

    def embed(self, images: Pixels, role: Role = "query") -> Float[Array, "b features"]:
        """Pooled features for evaluation, of images in bytes or in [0, 1], which are resized to the model's size."""
        return self(resize(jnp.asarray(images), self.image_size), role)

    def activations(self, images: Pixels, role: Role = "query", training: Training | None = None) -> Activations:
        """Pooled features, maps and tokens of images in bytes or in [0, 1], at whatever height and width they have."""
        self._require_side(min(images.shape[1:3]))
        return self.tower(role).activations(self.normalise(to_unit_range(jnp.asarray(images))), training)

    def _require_side(self, side: int) -> None:
        if side < self.query.smallest_input:
            raise UserError(
                f"{self.architecture.backbone} needs images of at least {self.query.smallest_input} px, not {side}. "
                "Raise the image size."
            )


class Model(NamedTuple):
    """An encoder, with the name of the few-shot head that matches how it was trained."""

    encoder: Encoder
    head: str = "cosine"
