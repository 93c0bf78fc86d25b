"""The three things to know about an encoder besides its weights: its network, its input, and what it has seen."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, Self

from fsl_jax import plugins
from fsl_jax.errors import UserError, suggestion
from fsl_jax.models.conv4 import Conv4
from fsl_jax.models.convnext import ConvNeXt
from fsl_jax.models.layers import Backbone
from fsl_jax.models.resnet import ResNet
from fsl_jax.models.resnet12 import ResNet12
from fsl_jax.models.vit import ViT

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


def _with_tuples(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _with_tuples(item) for name, item in value.items()}
    return tuple(value) if isinstance(value, list) else value


class _StoredAsJson:
    def __post_init__(self) -> None:
        # JSON turns tuples into lists, and a value must equal itself after the round trip.
        vars(self).update(_with_tuples(vars(self)))


@dataclasses.dataclass(frozen=True)
class Architecture(_StoredAsJson):
    backbone: str
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict, hash=False)
    # A second ConvNeXt tower of these depths embeds support images.
    support_depths: tuple[int, ...] = ()

    def backbone_class(self) -> Any:
        return self._entry()[0]

    def all_options(self) -> dict[str, Any]:
        """The backbone's options, with its defaults filled in."""
        kind, preset = self._entry()
        defaults = (kind.__init__.__kwdefaults__ or {}) | preset
        for name in self.options.keys() - defaults.keys():
            raise UserError(f"The backbone {self.backbone} has no option '{name}'. {suggestion(name, defaults)}")
        return defaults | dict(self.options)

    def with_options(self, **changes: Any) -> Self:
        return dataclasses.replace(self, options={**self.options, **changes})

    def _entry(self) -> tuple[Any, dict[str, Any]]:
        """Another package's entry point names the class alone."""
        found = plugins.find(BACKBONES, self.backbone, "backbone")
        return found if isinstance(found, tuple) else (found, {})


@dataclasses.dataclass(frozen=True)
class Preprocessing(_StoredAsJson):
    image_size: int
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)

    def at_size(self, image_size: int | None) -> Self:
        return dataclasses.replace(self, image_size=image_size or self.image_size)


@dataclasses.dataclass(frozen=True)
class Provenance(_StoredAsJson):
    # The outside data behind imported weights, and whether ImageNet's images are known to be among it.
    pretraining: tuple[str, ...] = ()
    saw_imagenet: bool = False
    # The datasets and classes that fsl_jax trained the weights on.
    trained_on: tuple[str, ...] = ()
    trained_classes: tuple[str, ...] = ()

    @property
    def pretrained_on(self) -> str:
        return " and ".join(self.pretraining) or "nothing"

    def after_training(self, dataset: str, classes: Iterable[str]) -> Self:
        datasets = dict.fromkeys([*self.trained_on, dataset])
        named_classes = sorted({*self.trained_classes, *classes} - {""})
        return dataclasses.replace(self, trained_on=tuple(datasets), trained_classes=tuple(named_classes))
