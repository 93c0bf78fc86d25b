"""What a transformers model's config.json and image processor describe."""

import re
from collections.abc import Callable
from typing import Any

from fsl_jax.errors import UserError
from fsl_jax.models.description import Architecture, Preprocessing, Provenance
from fsl_jax.models.encoder_file import StoredModel
from fsl_jax.models.hub.names import Described

type Config = dict[str, Any]

ACTIVATIONS = {"gelu": "gelu", "quick_gelu": "quick_gelu", "gelu_pytorch_tanh": "gelu_tanh", "gelu_new": "gelu_tanh"}
# A config may leave out what is the library's default.
VIT_BASE = dict(hidden_size=768, num_hidden_layers=12, num_attention_heads=12, intermediate_size=3072)
VIT_BASE |= dict(image_size=224, patch_size=16)
# Settings that we have in one form only.
FIXED = dict(num_channels=3, qkv_bias=True, downsample_in_first_stage=False, downsample_in_bottleneck=False)
FIXED |= dict(vision_use_head=True)
# For a model that comes without its processor.
IMAGENET_COLOURS, EVEN_COLOURS = (Preprocessing.mean, Preprocessing.std), ((0.5,) * 3,) * 2
CLIP_COLOURS = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
# The configs do not say what the weights were pretrained on, so the best-known names stand for it.
DINOV2_DATA = ("LVD-142M (which includes ImageNet)",)
DATA = {
    r"google/vit-.*in21k": ("ImageNet-21k",),
    r"google/vit-": ("ImageNet-21k", "ImageNet-1k"),
    r"facebook/convnext.*22k": ("ImageNet-22k",),
    r"facebook/(dino-|deit-|convnext)|microsoft/resnet-": ("ImageNet-1k",),
    r"openai/clip-": ("WIT-400M",),
    r"laion/CLIP.*laion": ("LAION",),
    r"google/siglip": ("WebLI",),
}


def _transformer(config: Config, activation: str, epsilon: float, /, **options: Any) -> Architecture:
    config = VIT_BASE | config
    if (activation := config.get("hidden_act", activation)) not in ACTIVATIONS:
        raise UserError(f"This model has the activation '{activation}', which cannot be imported.")
    usual = {
        "width": config["hidden_size"],
        "depth": config["num_hidden_layers"],
        "heads": config["num_attention_heads"],
        "patch": config["patch_size"],
        "grid": config["image_size"] // config["patch_size"],
        "hidden": config["intermediate_size"],
        "activation": ACTIVATIONS[activation],
        "epsilon": config.get("layer_norm_eps", epsilon),
        "layer_scale": False,
    }
    return Architecture("vit", usual | options)


def _dinov2(config: Config, registers: int = 0) -> Architecture:
    hidden = int(config["hidden_size"] * config.get("mlp_ratio", 4))
    gated = {"activation": "swiglu", "hidden": (int(hidden * 2 / 3) + 7) // 8 * 8}
    options = gated if config.get("use_swiglu_ffn") else {"hidden": hidden}
    antialias = config["model_type"] == "dinov2_with_registers"
    return _transformer(config, "gelu", 1e-6, layer_scale=True, registers=registers, antialias=antialias, **options)


def _clip(config: Config) -> Architecture:
    is_projected = config["model_type"] == "clip" or "Projection" in str(config.get("architectures"))
    is_projected &= "Classification" not in str(config.get("architectures"))
    projection = config.get("projection_dim", 512) * is_projected
    return _transformer(
        {"patch_size": 32} | _vision(config), "quick_gelu", 1e-5, first_norm=True, projection=projection
    )


def _resnet(config: Config) -> Architecture:
    _require(config, {"hidden_act": "relu"})
    bottleneck = config["layer_type"] == "bottleneck"
    options = {
        "depths": config["depths"],
        "widths": [width // (4 if bottleneck else 1) for width in config["hidden_sizes"]],
    }
    return Architecture("resnet", options | {"bottleneck": bottleneck, "stem_width": config["embedding_size"]})


def _convnext(config: Config) -> Architecture:
    _require(config, {"hidden_act": "gelu", "patch_size": 4})
    options = {"depths": config["depths"], "widths": config["hidden_sizes"], "v2": config["model_type"] == "convnextv2"}
    return Architecture("convnext", options | {"last_epsilon": config.get("layer_norm_eps", 1e-12)})


def _siglip(config: Config) -> Architecture:
    return _transformer(_vision(config), "gelu_pytorch_tanh", 1e-6, pooling="attention")


KINDS: dict[str, tuple[Callable[[Config], Architecture], Any]] = {
    "vit": (lambda config: _transformer(config, "gelu", 1e-12), EVEN_COLOURS),
    "deit": (lambda config: _transformer(config, "gelu", 1e-12, registers=1), IMAGENET_COLOURS),
    "dinov2": (_dinov2, IMAGENET_COLOURS),
    "dinov2_with_registers": (lambda config: _dinov2(config, config.get("num_register_tokens", 4)), IMAGENET_COLOURS),
    "clip": (_clip, CLIP_COLOURS),
    "siglip": (_siglip, EVEN_COLOURS),
    "resnet": (_resnet, IMAGENET_COLOURS),
    "convnext": (_convnext, IMAGENET_COLOURS),
    "convnextv2": (_convnext, IMAGENET_COLOURS),
}


def _vision(config: Config) -> Config:
    return config.get("vision_config") or config


def _require(config: Config, settings: Config) -> None:
    for key, value in settings.items():
        if config.get(key, value) != value:
            raise UserError(f"This model has {key}={config[key]!r}, which cannot be imported.")


def _preprocessing(processor: Config, side: int, colours: Any) -> Preprocessing:
    is_cropped = processor.get("do_center_crop", True) and processor.get("crop_size")
    size = processor.get("crop_size" if is_cropped else "size") or side
    colours = processor.get("image_mean", colours[0]), processor.get("image_std", colours[1])
    colours = colours if processor.get("do_normalize", True) else (0.0, 1.0)
    levels = 255 * processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 255
    mean, std = (
        tuple(x / levels for x in (part if isinstance(part, list | tuple) else [part] * 3)) for part in colours
    )
    return Preprocessing(size if isinstance(size, int) else size.get("shortest_edge") or size["height"], mean, std)


def describe(config: Config, processor: Config, name: str) -> Described | None:
    if (kind := config.get("model_type", "").removesuffix("_vision_model")) not in KINDS:
        return None
    _require(_vision(config), FIXED)
    (architecture_of, colours), is_dinov2 = KINDS[kind], kind.startswith("dinov2")
    # DINOv2's table of positions is for 518 px, but its processor has always asked for 224.
    preprocessing = _preprocessing(processor, 224 if is_dinov2 else _vision(config).get("image_size", 224), colours)
    known = (data for pattern, data in DATA.items() if re.match(pattern, name))
    data = DINOV2_DATA if is_dinov2 else next(known, ("unknown data",))
    provenance = Provenance(data, saw_imagenet="ImageNet" in data[0])
    return Described(
        StoredModel(architecture_of(config), preprocessing, provenance), not name.startswith("facebook/dinov2")
    )
