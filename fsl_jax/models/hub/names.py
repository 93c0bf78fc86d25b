"""From the names and layouts of timm's and transformers' tensors to ours."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fsl_jax.arrays import Arrays
from fsl_jax.models.encoder_file import StoredModel


class Described(NamedTuple):
    model: StoredModel  # Without its weights.
    needs_processor: bool = False  # Whether its preprocessing stands in a file of its own.


# Applied in order. Each backbone has one table for both libraries.
type Renames = list[tuple[str, str | Callable[[re.Match], str]]]
WRAPPER = re.compile(r"^(vit|deit|dinov2(_with_registers)?|vision_model|resnet|convnext(v2)?)\.")
UNUSED = re.compile(
    r"^(head\.fc|fc|head_dist|pooler|\w*classifier|text_\w+)\.|^head\.(weight|bias)$|^logit_"
    r"|num_batches_tracked|mask_token|position_ids"
)
RENAMES: dict[str, Renames] = {
    "convnext": [
        (r"^(stem\.0|embeddings\.patch_embeddings)", "stages.0.conv"),
        (r"^(stem\.1|embeddings\.layernorm)", "stages.0.norm"),
        (r"^encoder\.", ""),
        (r"\.layers\.", ".blocks."),
        (r"(downsample|downsampling_layer)\.0", "norm"),
        (r"(downsample|downsampling_layer)\.1", "conv"),
        (r"\.(conv_dw|dwconv)", ""),
        (r"^head\.norm|layernorm", "norm"),
        (r"pwconv", "mlp.fc"),
        (r"(\d)\.grn", r"\1.mlp.grn"),
        (r"layer_scale_parameter", "gamma"),
    ],
    "resnet": [
        (r"^conv1", "stem.conv"),
        (r"^bn1", "stem.norm"),
        (r"^layer(\d)", lambda match: f"stages.{int(match[1]) - 1}"),
        (r"\.conv(\d)", lambda match: f".layers.{int(match[1]) - 1}.conv"),
        (r"\.bn(\d)", lambda match: f".layers.{int(match[1]) - 1}.norm"),
        (r"downsample\.0", "shortcut.conv"),
        (r"downsample\.1", "shortcut.norm"),
        (r"^embedder\.embedder", "stem"),
        (r"^encoder\.(stages\.\d+)\.layers", r"\1"),
        (r"\.layer\.", ".layers."),
        (r"convolution", "conv"),
        (r"normalization", "norm"),
        (r"running_mean", "mean"),
        (r"running_var", "variance"),
    ],
    "vit": [
        (r"^embeddings\.", ""),
        (r"^(cls_token|class_embedding)", "class_token"),
        (r"^(register_tokens|reg_token|dist_token|distillation_token)", "registers"),
        (r"^(position_embeddings|position_embedding\.weight|pos_embed)", "positions"),
        (r"^(patch_embeddings\.projection|patch_embedding|patch_embed\.proj)", "stem"),
        (r"^encoder\.layers?", "blocks"),
        (r"^head\.", "pool."),
        (r"(\d)\.output\.dense|\b(\d+)\.mlp\.weights_out", r"\1\2.mlp.fc2"),
        (r"intermediate\.dense|mlp\.weights_in", "mlp.fc1"),
        (r"attention\.output\.dense|attn\.proj|(self_attn|attention)\.out_proj", "output"),
        (r"attention\.in_proj_", "qkv."),
        (r"(attention\.attention|self_attn|attn)\.", ""),
        (r"([qkv])_proj", lambda match: {"q": "query", "k": "key", "v": "value"}[match[1]]),
        (r"(?:layer_scale|ls)(\d)\.(?:lambda1|gamma)", r"gamma\1"),
        (r"layernorm_before|layer_norm1", "norm1"),
        (r"layernorm_after|layer_norm2", "norm2"),
        (r"^(pre_layrnorm|norm_pre)", "first_norm"),
        (r"(post_)?layernorm|^fc_norm", "norm"),
        (r"^visual_projection", "projection"),
    ],
}


def converted(tensors: Arrays, described: Described) -> Arrays:
    architecture, arrays = described.model.architecture, Arrays()
    for name, tensor in tensors.items():
        if not UNUSED.search(name := WRAPPER.sub("", name)):
            for pattern, replacement in RENAMES[architecture.backbone]:
                name = re.sub(pattern, replacement, name)
            if ".qkv." in name:
                parts = zip(("query", "key", "value"), np.split(tensor, 3), strict=True)
                arrays |= dict(_in_our_layout(name.replace("qkv", role), part) for role, part in parts)
            else:
                arrays.update([_in_our_layout(name, tensor)])
    if architecture.backbone == "vit" and "positions" in arrays:
        arrays |= _tokens(arrays, architecture.all_options())
    for name in [name for name in arrays if name.endswith(".mlp.grn.scale")]:  # ConvNeXt V2 has no layer scale.
        arrays[name.replace("mlp.grn.scale", "gamma")] = np.ones(len(arrays[name]) // 4, np.float32)
    return {f"query.{name}": array for name, array in arrays.items()}


def _in_our_layout(name: str, tensor: np.ndarray) -> tuple[str, np.ndarray]:
    tensor = tensor.ravel() if ".grn." in name else tensor
    if name.endswith(".weight"):
        name = name.removesuffix("weight") + ("scale" if tensor.ndim == 1 else "kernel")
        if ".mlp.fc" in name:  # The smallest ConvNeXts store these as 1×1 convolutions.
            tensor = tensor.reshape(len(tensor), -1)
        tensor = tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor.T
    return name, tensor


def _tokens(arrays: Arrays, options: dict[str, Any]) -> Arrays:
    """Our table has rows for the class token and the patches. Others may lack the first, or add the registers'."""
    names = {"class_token", "registers", "positions"} & arrays.keys()
    found = {name: arrays[name].astype(np.float32).reshape(1, -1, arrays[name].shape[-1]) for name in names}
    table = found["positions"]
    unplaced = table.shape[1] - options["grid"] ** 2
    if unplaced == 0 and "class_token" in found:
        found["positions"] = np.pad(table, ((0, 0), (1, 0), (0, 0)))
    elif "registers" in found and unplaced == 1 + found["registers"].shape[1]:
        found["registers"] += table[:, 1:unplaced]
        found["positions"] = np.delete(table, range(1, unplaced), 1)
    return found
