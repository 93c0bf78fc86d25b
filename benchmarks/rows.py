"""What is compared. A row's `job` names a function that both `ours` and `peers` define."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

# Does the work once, waits for it, and returns how many items (images, episodes or calls) that was.
Job = Callable[[], int]
# A config's stage and model as plain values, which the peers read without importing JAX.
Recipe = dict[str, Any]


class Row(NamedTuple):
    job: str
    settings: dict[str, Any]
    peer: str
    compilable: bool = False
    has_loader: bool = False


def _training(
    config: str, peer: str, whole_loop: bool, changes: dict[str, Any], steps: int = 1, stage: str = "train"
) -> Row:
    settings = dict(config=config, stage=stage, changes=changes, whole_loop=whole_loop, steps=steps)
    return Row("training", settings, peer, True, whole_loop)


def _episodic(backbone: str, size: int, episode: tuple[int, int, int], peer: str, steps: int = 1, **more: Any) -> Row:
    changes: dict[str, Any] = {
        f"train.episode.{key}": n for key, n in zip(("way", "shot", "queries"), episode, strict=True)
    }
    changes |= {"model.backbone": backbone, "model.image_size": size} | {f"train.{k}": v for k, v in more.items()}
    return _training("protonet_cifar_fs", peer, peer == "easyfsl", changes, steps)


def _two_views(config: str) -> Row:
    changes = {"model.backbone": "resnet12", "train.batch_size": 128, "train.augment.solarise": 0.0}
    return _training(config, "lightly", True, changes | {"model.options.pool_last": True})


def _embed(name: str, size: int, count: int, peer: str) -> Row:
    return Row("embed", dict(name=name, size=size, count=count), peer, True)


VIEWS = dict(crop_area=0.2, flip=0.5, jitter=0.8, grey=0.2)
HEADS_WITH_PEERS = ("prototype", "simpleshot", "matching", "logistic", "bd_cspn", "laplacian_shot", "tim", "pt_map")
ROWS = {
    "loop_conv4_32": _episodic("conv4", 32, (15, 3, 5), "easyfsl", 20),
    "loop_conv4_84": _episodic("conv4", 84, (5, 5, 15), "easyfsl", 4),
    "loop_resnet12_32": _episodic("resnet12", 32, (15, 3, 5), "easyfsl"),
    "loop_resnet12_84": _episodic("resnet12", 84, (5, 5, 5), "easyfsl"),
    "loop_barlow": _two_views("barlow_cifar_fs"),
    "loop_simclr": _two_views("simclr_cifar_fs"),
    "step_mask_mixup": _training("mask_mixup_cifar_fs_small", "PyTorch", False, {"train.optimizer.name": "adamw"}),
    "step_mask_mixup_fc100": _training("mask_mixup_fc100", "PyTorch", False, {"train.batch_size": 1}),
    "step_convnext_84": _episodic("convnext", 84, (4, 3, 5), "timm"),
    "step_convnext_128": _episodic("convnext", 128, (4, 3, 5), "timm"),
    "step_dual_84": _episodic("convnext", 84, (4, 3, 5), "timm", support_depths=(3, 3, 27, 3)),
    "step_dual_128": _episodic("convnext", 128, (4, 3, 5), "timm", support_depths=(3, 3, 27, 3)),
    "embed_convnext_224": _embed("convnext", 224, 32, "timm"),
    "embed_dinov2_224": _embed("vit", 224, 32, "transformers"),
    "embed_resnet18_160": _embed("resnet18", 160, 128, "timm"),
    "embed_conv4_32": _embed("conv4", 32, 4096, "PyTorch"),
    "views_32": Row("views", dict(policy=VIEWS, size=32, count=1024), "lightly", has_loader=True),
    "views_84": Row("views", dict(policy=VIEWS, size=84, count=512), "lightly", has_loader=True),
    "views_32_kornia": Row("kornia_views", dict(policy=VIEWS, size=32, count=128), "kornia"),
    "views_84_kornia": Row("kornia_views", dict(policy=VIEWS, size=84, count=128), "kornia"),
    "loss_barlow": Row("loss", dict(name="barlow_twins", batch=256, width=8192), "lightly"),
    "loss_nt_xent": Row("loss", dict(name="nt_xent", batch=4096, width=128), "lightly"),
    "lasso_paths": Row("lasso_paths", {}, "scikit-learn"),
    "prepare_jpeg": Row("prepare", dict(count=200, size=84), "torchvision"),
    **{f"head_{head}": Row("head", dict(name=head), "easyfsl") for head in HEADS_WITH_PEERS},
}
# The papers' recipes at full size, with the stage of each that takes most of its time.
FULL_SIZE = {"barlow_mini": "train", "dual_mini": "episodes", "mask_mixup_mini": "train"}
# Enough for a round's untimed start to use up what the peer's loader has fetched ahead, where that is the limit.
STEPS_A_CALL = {"barlow_mini": 33, "dual_mini": 9, "mask_mixup_mini": 3}
ACCELERATOR_ROWS = {
    f"{kind}_{config}": _training(config, "PyTorch", kind == "loop", {}, STEPS_A_CALL[config], stage)._replace(
        compilable=kind == "step"
    )
    for config, stage in FULL_SIZE.items()
    for kind in ("loop", "step")
}
# The same on both sides, and easyfsl's own defaults.
HEAD_SETTINGS: dict[str, dict[str, Any]] = {
    "logistic": dict(steps=200, learning_rate=1e-4, scale=1.0),
    "tim": dict(steps=50, learning_rate=1e-4),
    "pt_map": dict(normalise=False),
}
CLASSES = 64


def training_images(size: int) -> tuple[np.ndarray, np.ndarray]:
    return random_images(40 * CLASSES, size), np.arange(40 * CLASSES, dtype=np.int32) // 40


def random_images(count: int, size: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (count, size, size, 3), np.uint8)


def clustered_features() -> tuple[np.ndarray, np.ndarray]:
    """Non-negative unit features of 20 classes × 600 images, about 75% separable at one shot, and their labels."""
    rng, labels = np.random.default_rng(0), np.repeat(np.arange(20), 600)
    latent = rng.normal(size=(20, 32))[labels] + 1.2 * rng.normal(size=(len(labels), 32))
    features = np.maximum(latent @ rng.normal(size=(32, 768)), 0).astype(np.float32)
    return features / np.linalg.norm(features, axis=1, keepdims=True), labels


def write_photos(folder: str, count: int, classes: int = 4, width: int = 500) -> None:
    """JPEGs at 4:3, as detailed at any size. The default is ImageNet's typical size and weight, about 100 kB."""
    from pathlib import Path

    from PIL import Image

    rng, grain = np.random.default_rng(0), 96 * width // 500
    for index in range(count):
        small = rng.integers(0, 256, (grain, grain, 3), np.uint8)
        path = Path(folder, f"class{index % classes}", f"{index}.jpg")
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(small).resize((width, width * 3 // 4), Image.Resampling.BICUBIC).save(path, quality=92)
