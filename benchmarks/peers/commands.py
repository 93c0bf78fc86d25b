"""Whole programs on easyfsl that do what two of fsl_jax's commands do, on class folders of 32 px images."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from easyfsl.datasets import FeaturesDataset
from easyfsl.methods import PrototypicalNetworks
from easyfsl.utils import evaluate, predict_embeddings
from PIL import Image

from benchmarks.peers import loaders, methods
from benchmarks.peers.networks import backbone, ready

CLASS_LISTS = Path(__file__).parents[2] / "fsl_jax/data/class_splits/cifar_fs.json"


def read(root: Path, classes: list[str], most: int | None = None) -> tuple[list[np.ndarray], list[int]]:
    files = [(file, n) for n, name in enumerate(classes) for file in sorted(root.glob(f"*/{name}/*.png"))[:most]]
    return [np.asarray(Image.open(file).convert("RGB")) for file, _ in files], [label for _, label in files]


def accuracies(model: Any, photos: loaders.Photos, count: int) -> list[float]:
    """5-way, at one shot and at five, on features that are computed once."""
    eager = getattr(model, "_orig_mod", model)  # Compiling for evaluation too would cost more than it saves.
    table = predict_embeddings(torch.utils.data.DataLoader(photos, 64), eager.eval())
    features = FeaturesDataset.from_dataframe(table)
    tasks = (loaders.episodes(features, count, 5, shot, 15, workers=0) for shot in (1, 5))
    return [round(100 * evaluate(PrototypicalNetworks(), loader, "cpu", False), 2) for loader in tasks]


def train(root: Path, recipe: dict[str, Any]) -> list[float]:
    """Validates on the same schedule as fsl_jax, and tests the best weights."""
    classes, stage = json.loads(CLASS_LISTS.read_text()), recipe["stage"]
    val = loaders.Photos(*read(root, classes["val"], 200), loaders.NORMALISE)
    method, feed = methods.Prototypical(recipe), methods.batches(recipe, *read(root, classes["train"]))
    optimizer, best = methods.optimizer_for(method, stage["optimizer"]), (0.0, method.state_dict())
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, stage["steps"])
    for step in range(1, stage["steps"] + 1):
        methods.take_step(method.train(), optimizer, next(feed))
        schedule.step()
        if step % stage["validate_every"] == 0 and (score := sum(accuracies(method.query, val, 1000))) > best[0]:
            best = score, {name: value.clone() for name, value in method.state_dict().items()}
    method.load_state_dict(best[1])
    return accuracies(method.query, loaders.Photos(*read(root, classes["test"]), loaders.NORMALISE), 10_000)


def test(root: Path, recipe: dict[str, Any]) -> list[float]:
    model = ready(backbone(recipe["backbone"], **recipe["options"]))
    photos = loaders.Photos(*read(root, json.loads(CLASS_LISTS.read_text())["test"]), loaders.NORMALISE)
    return accuracies(model, photos, 10_000)


if __name__ == "__main__":
    print(*{"train": train, "evaluate": test}[sys.argv[1]](Path(sys.argv[2]), json.loads(sys.argv[3])), sep=" / ")
