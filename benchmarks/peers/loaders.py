"""Data loaders over images in memory, with a config's augmentations as torchvision and lightly do them."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, RandomSampler, Sampler
from torchvision import transforms

from benchmarks.peers.networks import DEVICE

NORMALISE = transforms.Compose(
    [transforms.ToTensor(), transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
)


class Photos(Dataset):
    def __init__(self, images: Sequence[Any] | np.ndarray, labels: Sequence[int], transform: Callable) -> None:
        self.photos = [Image.fromarray(np.asarray(image)) for image in images]
        self.labels, self.transform = list(map(int, labels)), transform

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.transform(self.photos[index]), self.labels[index]

    def get_labels(self) -> list[int]:
        return self.labels


def one_view(policy: dict[str, Any], size: int) -> Callable:
    steps = [transforms.RandomResizedCrop(size, (policy["crop_area"], 1))] if policy["crop_area"] < 1 else []
    steps += [transforms.RandomCrop(size, policy["shift"])] if policy["shift"] else []
    return transforms.Compose([*steps, transforms.RandomHorizontalFlip(policy["flip"]), NORMALISE])


def two_views(policy: dict[str, Any], size: int) -> Callable:
    """What lightly's transform lacks, such as cutout and jigsaw, is left out, which favours the peer."""
    from lightly.transforms import SimCLRTransform

    strengths = dict(zip(("cj_bright", "cj_contrast", "cj_sat", "cj_hue"), policy["jitter_strength"], strict=True))
    return SimCLRTransform(
        size,
        min_scale=policy["crop_area"],
        hf_prob=policy["flip"],
        cj_prob=policy["jitter"],
        random_gray_scale=policy["grey"],
        gaussian_blur=policy["blur"],
        rr_prob=policy["rotate"],
        rr_degrees=policy["rotate_degrees"],
        **strengths,
    )


def _loader(dataset: Dataset, workers: int | None = None, **options: Any) -> DataLoader:
    workers = int(os.environ["BENCHMARK_WORKERS"]) if workers is None else workers
    return DataLoader(dataset, num_workers=workers, pin_memory=DEVICE == "cuda", **options)


def image_batches(dataset: Photos, size: int) -> Iterator[Any]:
    return iter(_loader(dataset, batch_size=size, sampler=RandomSampler(dataset, True, 10**9)))


def episodes(dataset: Any, count: int, way: int, shot: int, queries: int, workers: int | None = None) -> DataLoader:
    from easyfsl.samplers import TaskSampler

    # easyfsl passes an argument that PyTorch's samplers no longer take.
    Sampler.__init__ = lambda self, data_source=None: None  # type: ignore[method-assign, misc]
    sampler = TaskSampler(dataset, way, shot, queries, count)
    return _loader(dataset, workers, batch_sampler=sampler, collate_fn=sampler.episodic_collate_fn)


def episode_batches(dataset: Photos, size: int, **shape: int) -> Iterator[list[torch.Tensor]]:
    """Supports, their labels within the episode, queries, their labels, and the classes: each with `size` rows."""
    loaded = iter(episodes(dataset, 10**9, **shape))
    for group in zip(*[loaded] * size, strict=False):
        yield [torch.stack([torch.as_tensor(part) for part in parts]) for parts in zip(*group, strict=True)]
