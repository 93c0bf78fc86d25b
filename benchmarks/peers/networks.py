"""fsl_jax's backbones in PyTorch: timm's and transformers' where they have them."""

import os
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def _conv_norm(inputs: int, outputs: int, size: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False), nn.BatchNorm2d(outputs))


class Residual(nn.Module):
    """A block of ResNet-12."""

    def __init__(self, inputs: int, outputs: int, pool: nn.Module) -> None:
        super().__init__()
        first, second, third = (_conv_norm(width, outputs, 3) for width in (inputs, outputs, outputs))
        self.branch = nn.Sequential(first, nn.LeakyReLU(0.1, True), second, nn.LeakyReLU(0.1, True), third)
        self.shortcut = _conv_norm(inputs, outputs, 1)
        self.finish = nn.Sequential(pool, nn.LeakyReLU(0.1))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.finish(self.branch(x) + self.shortcut(x))


def backbone(
    name: str, *, widths: Sequence[int] = (), depths: Sequence[int] = (), pool_last: bool = False, **_: Any
) -> nn.Module:
    """The options are those of `Card.all_options`. Dropout is left out, which favours the peer."""
    if name == "conv4":
        blocks = (nn.Sequential(_conv_norm(*pair, 3), nn.MaxPool2d(2), nn.ReLU()) for pair in pairwise((3, *widths)))
        return nn.Sequential(*blocks, nn.Flatten())
    if name.startswith("resnet12"):
        pools: list[nn.Module] = [nn.MaxPool2d(2, ceil_mode=not pool_last) for _ in widths]
        pools[-1] = pools[-1] if pool_last else nn.Identity()
        residuals = map(Residual, (3, *widths), widths, pools)
        return nn.Sequential(*residuals, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    if name == "vit":
        import transformers

        return transformers.Dinov2Model(
            transformers.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)
        )
    import timm

    if name == "convnext":
        return timm.models.ConvNeXt(depths=tuple(depths), dims=tuple(widths), num_classes=0)
    return timm.create_model(name, num_classes=0)


def ready(model: nn.Module) -> Any:
    torch.backends.cudnn.benchmark = True
    model = model.to(DEVICE, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return torch.compile(model) if os.environ.get("BENCHMARK_COMPILE") else model


def on_device(pixels: torch.Tensor) -> torch.Tensor:
    return pixels.to(DEVICE, memory_format=torch.channels_last, non_blocking=True)


def autocast() -> torch.autocast:
    return torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda" or "BENCHMARK_BFLOAT16" in os.environ)
