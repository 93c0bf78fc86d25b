"""What a timm model's config.json describes. Most of its architecture stands only in its name."""

import re
from typing import Any

from fsl_jax.errors import UserError
from fsl_jax.models.description import Architecture, Preprocessing, Provenance
from fsl_jax.models.encoder_file import StoredModel
from fsl_jax.models.hub.names import Described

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
    "huge": (352, (3, 3, 27, 3)),
}
VIT_SIZES = {  # Width, depth and heads.
    "tiny": (192, 12, 3),
    "small": (384, 12, 6),
    "medium": (512, 12, 8),
    "base": (768, 12, 12),
    "large": (1024, 24, 16),
    "huge": (1280, 32, 16),
}
VIT_NAME = re.compile(
    rf"(?P<family>vit|deit3?)_(?P<size>{'|'.join(VIT_SIZES)})(?P<distilled>_distilled)?_patch(?P<patch>\d+)"
    r"(?P<registers>_reg4(?=_dinov2))?(?P<kind>_dinov2|_clip|_clip_quickgelu)?(_\d+)?"
)
# The arguments that a model may have been built with, and our options for them.
ARGUMENTS = {"depths": "depths", "dims": "widths", "embed_dim": "width", "depth": "depth", "num_heads": "heads"}
ARGUMENTS |= {"patch_size": "patch"}
HARMLESS = re.compile(r"num_classes|global_pool|img_size|dynamic_img_size|\w*drop\w*")
DATA = {"laion": "LAION", "ig1b": "Instagram-1B", "yfcc": "YFCC100M", "openai": "WIT-400M", "datacomp": "DataComp"}
IMAGENETS = {"in22k": "ImageNet-22k", "in21k": "ImageNet-21k", "in12k": "ImageNet-12k", "in1k": "ImageNet-1k"}
IMAGENETS |= {"lvd142m": "LVD-142M (which includes ImageNet)", "dino": "ImageNet-1k", "mae": "ImageNet-1k"}


def _network(name: str) -> tuple[str, dict[str, Any]] | None:
    if (match := re.fullmatch(r"convnext(v2)?_(\w+)", name)) and match[2] in CONVNEXT_SIZES:
        width, depths = CONVNEXT_SIZES[match[2]]
        widths = tuple(width << stage for stage in range(4))
        return "convnext", {"depths": depths, "widths": widths} | ({"v2": True} if match[1] else {})
    if (match := re.fullmatch(r"resnet(\d+)", name)) and (layers := int(match[1])) in RESNET_DEPTHS:
        return "resnet", {"depths": RESNET_DEPTHS[layers], "bottleneck": layers >= 50}
    if not (match := VIT_NAME.fullmatch(name)):
        return None
    kind = match["kind"] or ""
    return "vit", dict(zip(("width", "depth", "heads"), VIT_SIZES[match["size"]], strict=True)) | {
        "patch": int(match["patch"]),
        "layer_scale": kind == "_dinov2" or match["family"] == "deit3",
        "registers": 4 if match["registers"] else int(bool(match["distilled"])),
        "pooling": "tokens" if match["distilled"] else "token",
        "first_norm": "clip" in kind,
        "epsilon": 1e-5 if "clip" in kind else 1e-6,
        "activation": "quick_gelu" if "quickgelu" in kind else "gelu",
        "antialias": True,
    }


def describe(config: dict[str, Any]) -> Described | None:
    if (network := _network(config["architecture"])) is None:
        return None
    (backbone, options), recipe, arguments = network, config["pretrained_cfg"], config.get("model_args", {})
    pool = arguments.get("global_pool") or config.get("global_pool")
    for name, value in (arguments | {"pool": pool}).items():
        is_usual = (name, value) in (("in_chans", 3), ("pool", None), ("pool", "avg"), ("pool", "token"))
        if name in ARGUMENTS:
            options[ARGUMENTS[name]] = value
        elif not is_usual and not HARMLESS.fullmatch(name):
            raise UserError(f"This timm model was built with {name}={value!r}, which cannot be imported.")
    side = arguments.get("img_size", recipe["input_size"])
    side = side if isinstance(side, int) else side[-1]
    if backbone == "vit":
        options |= {"grid": side // options["patch"]} | ({"pooling": "mean"} if pool == "avg" else {})
    data = {tag: name for tag, name in (DATA | IMAGENETS).items() if tag in (recipe.get("tag") or "")}
    provenance = Provenance(
        tuple(dict.fromkeys(data.values())) or ("unknown data",), not data.keys().isdisjoint(IMAGENETS)
    )
    return Described(
        StoredModel(Architecture(backbone, options), Preprocessing(side, recipe["mean"], recipe["std"]), provenance)
    )
