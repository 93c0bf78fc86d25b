"""An encoder: one backbone or two towers, with the card that says how to feed them and what they have seen."""

import dataclasses
from collections.abc import Mapping
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, UInt8

from fsl_jax import plugins
from fsl_jax.arrays import filled, named_arrays
from fsl_jax.augment import resize
from fsl_jax.errors import UserError, look_up, suggestion
from fsl_jax.models.conv4 import Conv4
from fsl_jax.models.convnext import ConvNeXt
from fsl_jax.models.layers import Backbone, Training
from fsl_jax.models.resnet import ResNet
from fsl_jax.models.resnet12 import ResNet12
from fsl_jax.models.vit import ViT
from fsl_jax.sharding import spread_rows

Role = Literal["support", "query"]

# A class, and the options in which this name differs from the class's defaults.
BACKBONES: dict[str, tuple[type[Backbone], dict[str, Any]]] = {
    "conv4": (Conv4, {}),
    "resnet12": (ResNet12, {}),
    "resnet12_wide": (ResNet12, {"widths": (64, 160, 320, 640), "pool_last": True}),
    "resnet18": (ResNet, {}),
    "resnet50": (ResNet, {"depths": (3, 4, 6, 3), "bottleneck": True}),
    "resnet": (ResNet, {}),
    "convnext": (ConvNeXt, {}),
    "vit": (ViT, {}),
}


@dataclasses.dataclass(frozen=True)
class Card:
    """All there is to know about an encoder but its weights. It is stored with them as JSON."""

    backbone: str
    image_size: int
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    # A second ConvNeXt tower of these depths embeds support images.
    support_depths: tuple[int, ...] = ()
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    # The few-shot head that matches how the weights were trained.
    head: str = "cosine"
    # Outside data behind imported weights; then the datasets and classes that fsl_jax trained them on.
    pretrained_on: str = "nothing"
    trained_on: tuple[str, ...] = ()
    trained_classes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        # JSON turns tuples into lists, and a card must equal itself after the round trip.
        def as_tuples(values: Mapping[str, Any]) -> dict[str, Any]:
            return {name: tuple(value) if isinstance(value, list) else value for name, value in values.items()}

        vars(self).update(as_tuples(vars(self)), options=as_tuples(self.options))

    def __hash__(self) -> int:
        return hash((self.backbone, self.image_size))

    def replace(self, **changes: Any) -> "Card":
        return dataclasses.replace(self, **changes)

    def architecture(self) -> tuple[Any, dict[str, Any]]:
        """The backbone's class and preset options. Another package's entry point names the class alone."""
        found = plugins.find(BACKBONES, self.backbone, "backbone")
        return found if isinstance(found, tuple) else (found, {})

    def all_options(self) -> dict[str, Any]:
        """The backbone's options, with its defaults filled in."""
        kind, preset = self.architecture()
        defaults = (kind.__init__.__kwdefaults__ or {}) | preset
        for name in self.options.keys() - defaults.keys():
            raise UserError(f"The backbone {self.backbone} has no option '{name}'. {suggestion(name, defaults)}")
        return defaults | dict(self.options)


def compute_dtype(precision: str = "auto") -> str:
    automatic = "float32" if jax.default_backend() == "cpu" else "bfloat16"
    return look_up({"auto": automatic, "float32": "float32", "bfloat16": "bfloat16"}, precision, "precision")


class Encoder(nnx.Module):
    def __init__(self, card: Card, *, precision: str = "auto", rngs: nnx.Rngs) -> None:
        build = partial(card.architecture()[0], **card.all_options(), rngs=rngs)
        self.card = card
        self.dtype = compute_dtype(precision)
        self.query = build()
        self.support = build(depths=card.support_depths) if card.support_depths else None
        if card.image_size < self.query.smallest_input:
            raise UserError(
                f"{card.backbone} needs images of at least {self.query.smallest_input} px, not {card.image_size}. "
                "Raise the image size."
            )

    @classmethod
    def blank(cls, card: Card, precision: str = "auto") -> "Encoder":
        """An encoder with shapes in place of arrays."""
        return nnx.eval_shape(lambda: cls(card, precision=precision, rngs=nnx.Rngs(0)))

    def rebuilt(self, card: Card, precision: str | None = None) -> "Encoder":
        """The same weights under another card or precision."""
        return filled(Encoder.blank(card, precision or self.dtype), named_arrays(self), "the model")

    @property
    def feature_count(self) -> int:
        return self.query.feature_count(self.card.image_size)

    @property
    def is_dual(self) -> bool:
        return self.support is not None

    def tower(self, role: Role) -> Backbone:
        return self.support if role == "support" and self.support is not None else self.query

    def normalise(self, pixels: Float[Array, "b h w 3"]) -> Array:
        mean, std = np.array([self.card.mean, self.card.std], np.float32)
        return spread_rows(((pixels - mean) / std).astype(self.dtype))

    def __call__(
        self, pixels: Float[Array, "b h w 3"], role: Role = "query", training: Training | None = None
    ) -> Float[Array, "b features"]:
        """Features of images in [0, 1] that already have the size wanted."""
        return self.tower(role)(self.normalise(pixels), training)

    def embed(
        self, images: UInt8[Array, "b h w 3"] | Float[Array, "b h w 3"], role: Role = "query"
    ) -> Float[Array, "b features"]:
        """Evaluation features of images of any size, in bytes or in [0, 1]."""
        return self(resize(jnp.asarray(images), self.card.image_size), role)
