"""What is compared. A row's `job` names a function that both `ours` and `peers` define."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

# Does the work once, waits for it, and returns how many items (images, episodes or calls) that was.
Job = Callable[[], int]


class Row(NamedTuple):
    job: str
    settings: dict[str, Any]
    peer: str
    compilable: bool = False


def _step(backbone: str, size: int, way: int, shot: int, queries: int, peer: str) -> Row:
    return Row("episodic_step", dict(backbone=backbone, size=size, way=way, shot=shot, queries=queries), peer, True)


HEADS_WITH_PEERS = ("prototype", "simpleshot", "matching", "logistic", "bd_cspn", "laplacian_shot", "tim", "pt_map")
ROWS = {
    "step_conv4_32": _step("conv4", 32, 15, 3, 5, "PyTorch"),
    "step_conv4_84": _step("conv4", 84, 5, 5, 15, "PyTorch"),
    "step_resnet12_32": _step("resnet12_wide", 32, 5, 5, 15, "PyTorch"),
    "step_resnet12_84": _step("resnet12_wide", 84, 5, 1, 3, "PyTorch"),
    "step_convnext_84": _step("convnext", 84, 4, 3, 5, "timm"),
    "step_convnext_128": _step("convnext", 128, 4, 1, 3, "timm"),
    "step_dual_84": _step("dual", 84, 4, 3, 5, "timm"),
    "step_barlow": Row("ssl_step", dict(method="barlow_twins", size=32, batch=64), "lightly", True),
    "step_simclr": Row("ssl_step", dict(method="simclr", size=32, batch=64), "lightly", True),
    "embed_convnext_224": Row("embed", dict(backbone="convnext", size=224, count=16), "timm", True),
    "embed_dinov2_224": Row("embed", dict(backbone="vit", size=224, count=16), "transformers", True),
    "views_32": Row("views", dict(size=32, count=1024), "lightly"),
    "views_84": Row("views", dict(size=84, count=512), "lightly"),
    "loss_barlow": Row("loss", dict(name="barlow_twins", batch=256, width=8192), "lightly"),
    "loss_nt_xent": Row("loss", dict(name="nt_xent", batch=4096, width=128), "lightly"),
    "lasso_paths": Row("lasso_paths", dict(count=600), "scikit-learn"),
    "prepare_jpeg": Row("prepare", dict(count=200, size=84), "torchvision"),
    **{f"head_{head}": Row("head", dict(name=head), "easyfsl") for head in HEADS_WITH_PEERS},
}
PROJECTOR = (2048, 2048)
# The same on both sides, and easyfsl's own defaults.
HEAD_SETTINGS: dict[str, dict[str, Any]] = {
    "logistic": dict(steps=200, learning_rate=1e-4, scale=1.0),
    "tim": dict(steps=50, learning_rate=1e-4),
    "pt_map": dict(normalise=False),
}


def random_images(count: int, size: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (count, size, size, 3), np.uint8)


def clustered_features() -> tuple[np.ndarray, np.ndarray]:
    """Non-negative unit features of 20 classes × 600 images, about 75% separable at one shot, and their labels."""
    rng, labels = np.random.default_rng(0), np.repeat(np.arange(20), 600)
    latent = rng.normal(size=(20, 32))[labels] + 1.2 * rng.normal(size=(len(labels), 32))
    features = np.maximum(latent @ rng.normal(size=(32, 768)), 0).astype(np.float32)
    return features / np.linalg.norm(features, axis=1, keepdims=True), labels


def lasso_problems(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Gram matrices and correlations, as well conditioned as those of an episode's six crops."""
    rng = np.random.default_rng(0)
    design = rng.normal(size=(count, 40, 6))
    return (design.mT @ design / 40).astype(np.float32), rng.normal(size=(count, 6)).astype(np.float32)


def write_photos(folder: str, count: int) -> None:
    """JPEGs of ImageNet's typical size and weight: 500 × 375, about 100 kB."""
    from pathlib import Path

    from PIL import Image

    for index, small in enumerate(random_images(count, 96)):
        path = Path(folder, f"class{index % 4}", f"{index}.jpg")
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(small).resize((500, 375), Image.Resampling.BICUBIC).save(path, quality=92)
