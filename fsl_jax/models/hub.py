"""Importing public PyTorch weights without PyTorch: timm's ConvNeXts and ResNets, and transformers' DINOv2."""

import dataclasses
import json
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from etils import epath

from fsl_jax.errors import UserError
from fsl_jax.files import read_json
from fsl_jax.models.description import Architecture, Preprocessing, Provenance
from fsl_jax.models.encoder_file import StoredModel, read_tensors

SUPPORTED = "timm's convnext_* and resnet18, 34, 50, 101 and 152, and DINOv2 without registers or SwiGLU"
RESNET_DEPTHS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}
CONVNEXT_SIZES = {  # The first stage's width, which doubles at each later one, and the depths.
    "atto": (40, (2, 2, 6, 2)),
    "femto": (48, (2, 2, 6, 2)),
    "pico": (64, (2, 2, 6, 2)),
    "nano": (80, (2, 2, 8, 2)),
    "tiny": (96, (3, 3, 9, 3)),
    "small": (96, (3, 3, 27, 3)),
    "base": (128, (3, 3, 27, 3)),
    "large": (192, (3, 3, 27, 3)),
    "xlarge": (256, (3, 3, 27, 3)),
}
TIMM_OPTIONS = {"depths": "depths", "dims": "widths"}
TIMM_DATA = {
    "laion": "LAION",
    "ig1b": "Instagram-1B",
    "yfcc": "YFCC100M",
}
TIMM_IMAGENETS = {"in22k": "ImageNet-22k", "in21k": "ImageNet-21k", "in12k": "ImageNet-12k", "in1k": "ImageNet-1k"}

# Applied in order, these turn a PyTorch module's name into ours.
Renames = list[tuple[str, str | Callable[[re.Match], str]]]
CONVNEXT_NAMES: Renames = [
    (r"^stem\.0", "stages.0.conv"),
    (r"^stem\.1", "stages.0.norm"),
    (r"downsample\.0", "norm"),
    (r"downsample\.1", "conv"),
    (r"\.conv_dw", ""),
    (r"^head\.norm", "norm"),
]
RESNET_NAMES: Renames = [
    (r"^conv1", "stem.conv"),
    (r"^bn1", "stem.norm"),
    (r"^layer(\d)", lambda match: f"stages.{int(match[1]) - 1}"),
    (r"\.(conv|bn)(\d)", lambda match: f".layers.{int(match[2]) - 1}.{'conv' if match[1] == 'conv' else 'norm'}"),
    (r"downsample\.0", "shortcut.conv"),
    (r"downsample\.1", "shortcut.norm"),
    (r"running_mean", "mean"),
    (r"running_var", "variance"),
]
DINOV2_NAMES: Renames = [
    (r"^dinov2\.", ""),
    (r"^embeddings\.cls_token", "class_token"),
    (r"^embeddings\.position_embeddings", "positions"),
    (r"^embeddings\.patch_embeddings\.projection", "stem"),
    (r"^encoder\.layer", "blocks"),
    (r"attention\.attention\.", ""),
    (r"attention\.output\.dense", "output"),
    (r"layer_scale(\d)\.lambda1", r"gamma\1"),
    (r"^layernorm", "norm"),
]
UNUSED = re.compile(r"^(head\.fc|fc|classifier)\.|num_batches_tracked|mask_token")


def fetch_model(name: str) -> epath.Path:
    """The folder of a hub model, downloaded unless it is in the hub's cache already."""
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        raise UserError(f"There is no model at {name}. Give a run's folder, a folder of weights or a hub id.")
    import huggingface_hub  # Slow to import, and only hub ids need it.

    def fetch(file: str) -> str:
        cached = huggingface_hub.try_to_load_from_cache(name, file)
        if isinstance(cached, str):
            return cached
        try:
            return huggingface_hub.hf_hub_download(name, file)
        except Exception as error:  # The hub client passes on the errors of whichever HTTP library it uses.
            raise UserError(
                f"{name} is not a folder, and its {file} could not be fetched from the Hugging Face hub "
                f"({type(error).__name__}). Check the name and the network, or copy config.json and "
                "model.safetensors to a folder and name that."
            ) from None

    _describe(epath.Path(fetch("config.json")))  # Refuse an unsupported model before downloading its weights.
    return epath.Path(fetch("model.safetensors")).parent


def import_model(folder: epath.Path) -> StoredModel:
    described, renames = _describe(folder / "config.json")
    tensors = read_tensors(folder / "model.safetensors")
    converted = (_convert(name, tensor, renames) for name, tensor in tensors.items() if not UNUSED.search(name))
    return dataclasses.replace(described, weights=dict(converted))


def _describe(path: epath.Path) -> tuple[StoredModel, Renames]:
    try:
        config = read_json(path)
        if config.get("model_type") == "dinov2" and not config.get("use_swiglu_ffn"):
            return _describe_dinov2(config), DINOV2_NAMES
        name = config.get("architecture") or config.get("model_type") or "unnamed"
        if name.removeprefix("convnext_") in CONVNEXT_SIZES:
            width, depths = CONVNEXT_SIZES[name.removeprefix("convnext_")]
            widths = tuple(width << stage for stage in range(4))
            return _describe_timm("convnext", config, depths=depths, widths=widths), CONVNEXT_NAMES
        for layers, depths in RESNET_DEPTHS.items():
            if name == f"resnet{layers}":
                return _describe_timm("resnet", config, depths=depths, bottleneck=layers >= 50), RESNET_NAMES
    except (FileNotFoundError, json.JSONDecodeError, KeyError) as error:
        raise UserError(
            f"{path} is missing or incomplete ({error!r}). Keep the model's own beside its weights."
        ) from None
    raise UserError(f"The architecture '{name}' cannot be imported. Supported: {SUPPORTED}.")


def _describe_timm(backbone: str, config: dict[str, Any], **options: Any) -> StoredModel:
    recipe = config["pretrained_cfg"]
    data = {tag: name for tag, name in (TIMM_DATA | TIMM_IMAGENETS).items() if tag in (recipe.get("tag") or "")}
    for name, value in config.get("model_args", {}).items():
        if name in TIMM_OPTIONS:
            options[TIMM_OPTIONS[name]] = value
        elif name != "num_classes" and (name, value) not in (("global_pool", "avg"), ("in_chans", 3)):
            raise UserError(f"This timm model was built with {name}={value!r}, which cannot be imported.")
    return StoredModel(
        Architecture(backbone, options),
        Preprocessing(recipe["input_size"][-1], recipe["mean"], recipe["std"]),
        Provenance(tuple(data.values()) or ("unknown data",), saw_imagenet=not data.keys().isdisjoint(TIMM_IMAGENETS)),
    )


def _describe_dinov2(config: dict[str, Any]) -> StoredModel:
    options = {
        "width": config["hidden_size"],
        "depth": config["num_hidden_layers"],
        "heads": config["num_attention_heads"],
        "patch": config["patch_size"],
        "grid": config["image_size"] // config["patch_size"],
    }
    provenance = Provenance(("LVD-142M (which includes ImageNet)",), saw_imagenet=True)
    return StoredModel(Architecture("vit", options), Preprocessing(224), provenance)


def _convert(name: str, tensor: np.ndarray, renames: Renames) -> tuple[str, np.ndarray]:
    for pattern, replacement in renames:
        name = re.sub(pattern, replacement, name)
    if name.endswith(".weight"):
        name = name.removesuffix("weight") + ("scale" if tensor.ndim == 1 else "kernel")
        if ".mlp." in name:  # The smallest ConvNeXts store these as 1×1 convolutions.
            tensor = tensor.reshape(len(tensor), -1)
        tensor = tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor.T
    return f"query.{name}", tensor
