"""A config's stage as a PyTorch user would train it, with easyfsl and lightly."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from benchmarks import rows
from benchmarks.peers import loaders
from benchmarks.peers.mask_mixup import MaskMixup
from benchmarks.peers.networks import DEVICE, autocast, backbone, on_device, ready
from benchmarks.rows import Job, Recipe


class Prototypical(nn.Module):
    def __init__(self, recipe: Recipe) -> None:
        from easyfsl.methods import PrototypicalNetworks

        super().__init__()
        self.query, self.head = ready(backbone(recipe["backbone"], **recipe["options"])), PrototypicalNetworks()
        depths = recipe["stage"]["support_depths"]
        self.support = ready(backbone("convnext", **recipe["options"] | {"depths": depths})) if depths else None

    def forward(self, batch: list[torch.Tensor]) -> torch.Tensor:
        pixels = [on_device(part.flatten(0, 1)) for part in (batch[0], batch[2])]
        if self.support is not None:
            features = self.support(pixels[0]), self.query(pixels[1])
        else:  # One pass, which is quicker than easyfsl's two.
            features = self.query(torch.cat(pixels)).split([len(part) for part in pixels])
        support, queries = (part.float().unflatten(0, (len(batch[0]), -1)) for part in features)
        losses = []
        for episode in range(len(support)):
            self.head.process_support_set(support[episode], batch[1][episode].to(DEVICE))
            losses.append(nn.functional.cross_entropy(self.head(queries[episode]), batch[3][episode].to(DEVICE)))
        return torch.stack(losses).mean()


def criterion(name: str) -> nn.Module:
    from lightly.loss import BarlowTwinsLoss, NTXentLoss

    return BarlowTwinsLoss(0.0051) if name == "barlow_twins" else NTXentLoss(0.1)


class TwoViews(nn.Module):
    def __init__(self, recipe: Recipe) -> None:
        from lightly.models.modules.heads import ProjectionHead

        super().__init__()
        *hidden, last = itertools.pairwise((recipe["features"], *recipe["stage"]["method"]["projector"]))
        layers = [(*pair, nn.BatchNorm1d(pair[1]), nn.ReLU()) for pair in hidden]
        projector = ProjectionHead([*layers, (*last, None, None)])
        self.model = ready(nn.Sequential(backbone(recipe["backbone"], **recipe["options"]), projector))
        self.criterion = criterion(recipe["stage"]["task"])

    def forward(self, batch: list[Any]) -> torch.Tensor:
        return self.criterion(*self.model(on_device(torch.cat(batch[0]))).float().chunk(2))


METHODS: dict[str, Callable[[Recipe], nn.Module]] = {
    "prototypical": Prototypical,
    "mask_mixup": MaskMixup,
    "barlow_twins": TwoViews,
    "simclr": TwoViews,
}


def optimizer_for(method: nn.Module, settings: dict[str, Any]) -> torch.optim.Optimizer:
    rate, decay = settings["learning_rate"], settings["weight_decay"]
    if settings["name"] == "lars":
        from lightly.utils.lars import LARS

        return LARS(method.parameters(), rate, 0.9, weight_decay=decay)
    if settings["name"] == "sgd":
        return torch.optim.SGD(method.parameters(), rate, 0.9, weight_decay=decay, fused=True)
    return torch.optim.AdamW(method.parameters(), rate, weight_decay=decay, fused=True)


def batches(recipe: Recipe, images: Any, labels: Any) -> Iterator[Any]:
    stage = recipe["stage"]
    if "episode" in stage:
        dataset = loaders.Photos(images, labels, loaders.one_view(stage["augment"], recipe["size"]))
        return loaders.episode_batches(dataset, stage["batch_size"], **stage["episode"])
    dataset = loaders.Photos(images, labels, loaders.two_views(stage["augment"], recipe["size"]))
    return loaders.image_batches(dataset, stage["batch_size"])


def take_step(method: Callable[[Any], torch.Tensor], optimizer: torch.optim.Optimizer, batch: Any) -> torch.Tensor:
    with autocast():
        loss = method(batch)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss


def training(recipe: Recipe, whole_loop: bool, steps: int) -> Job:
    method = METHODS[recipe["stage"]["task"]](recipe).to(DEVICE)
    optimizer = optimizer_for(method, recipe["stage"]["optimizer"])
    feed = batches(recipe, *rows.training_images(recipe["size"]))
    if not whole_loop:
        feed = itertools.repeat(torch.utils._pytree.tree_map(lambda part: part.to(DEVICE), next(feed)))

    def job() -> int:
        for batch in itertools.islice(feed, steps):
            loss = take_step(method, optimizer, batch)
        loss.item()
        return steps * recipe["images"]

    return job
