"""The peers of the rows that time one operation."""

import os
import timeit
from typing import Any

import numpy as np
import torch

from benchmarks import rows
from benchmarks.peers import loaders
from benchmarks.peers.methods import criterion
from benchmarks.peers.networks import DEVICE, autocast, backbone, on_device, ready
from benchmarks.rows import Job
from fsl_jax.cores import usable_cores


def _pixels(count: int, size: int) -> torch.Tensor:
    return on_device(torch.from_numpy(rows.random_images(count, size)).permute(0, 3, 1, 2) / 255)


def embed(name: str, options: dict[str, Any], size: int, count: int) -> Job:
    eager, pixels = backbone(name, **options).eval(), _pixels(count, size)
    model = ready(eager)

    def run(model: Any, pixels: torch.Tensor, batch: int) -> int:
        with torch.inference_mode(), autocast():
            for part in pixels.split(batch):
                features = model(part)
                getattr(features, "pooler_output", features).cpu()
        return len(pixels)

    # The quickest batch size, found on a quarter of the images.
    sizes = [batch for batch in (2, 8, 32, 128) if batch <= count // 4] if DEVICE == "cpu" else [count]
    best = min(sizes, key=lambda n: min(timeit.repeat(lambda: run(eager, pixels[: count // 4], n), number=1, repeat=2)))
    return lambda: run(model, pixels, best)


def views(policy: dict[str, Any], size: int, count: int) -> Job:
    dataset = loaders.Photos(rows.random_images(128, size), range(128), loaders.two_views(policy, size))
    batches = loaders.image_batches(dataset, 32)
    # Many batches, so that the few that the workers prepared between rounds count for little.
    return lambda: sum(len(next(batches)[1]) for _ in range(count // 32))


def kornia_views(policy: dict[str, Any], size: int, count: int) -> Job:
    from kornia import augmentation

    brightness, contrast, saturation, hue = policy["jitter_strength"]
    steps = torch.nn.Sequential(
        augmentation.RandomResizedCrop((size, size), (policy["crop_area"], 1)),
        augmentation.RandomHorizontalFlip(policy["flip"]),
        augmentation.ColorJitter(brightness, contrast, saturation, hue, p=policy["jitter"]),
        augmentation.RandomGrayscale(p=policy["grey"]),
    )
    pixels = _pixels(128, size).contiguous().repeat(2, 1, 1, 1)
    return lambda: (steps(pixels)[0, 0, 0, 0].item(), 128)[1]


def loss(name: str, batch: int, width: int) -> Job:
    pair, function = torch.randn(2, batch, width, device=DEVICE, requires_grad=True), criterion(name)
    return lambda: (torch.autograd.grad(function(*pair), pair)[0][0, 0, 0].item(), 1)[1]


def lasso_paths(grams: list, correlations: list) -> Job:
    from sklearn.linear_model import lars_path

    factors = np.linalg.cholesky(grams)
    problems = list(zip(factors.mT, np.linalg.solve(factors, np.array(correlations)[..., None])[..., 0], strict=True))
    return lambda: len([lars_path(design, target, method="lasso") for design, target in problems])


def prepare(count: int, size: int) -> Job:
    from torchvision import datasets, transforms

    rows.write_photos(os.environ["BENCHMARK_SCRATCH"], count)
    resize = transforms.Compose([transforms.Resize(size), transforms.CenterCrop(size), transforms.PILToTensor()])
    photos = datasets.ImageFolder(os.environ["BENCHMARK_SCRATCH"], resize)
    loader = torch.utils.data.DataLoader(photos, 10, num_workers=usable_cores(), persistent_workers=True)
    return lambda: sum(len(images) for images, _ in loader)


def easyfsl_head(name: str, width: int) -> Any:
    from easyfsl import methods

    if name == "matching":
        # Without the context LSTMs, which are learnt and so cannot be used on frozen features.
        matching = methods.MatchingNetworks(feature_dimension=width)
        matching.encode_support_features = matching.encode_query_features = lambda features: features
        return matching
    kinds = {
        "prototype": methods.PrototypicalNetworks,
        "simpleshot": methods.SimpleShot,
        "logistic": methods.Finetune,
        "bd_cspn": methods.BDCSPN,
        "laplacian_shot": methods.LaplacianShot,
        "tim": methods.TIM,
        "pt_map": methods.PTMAP,
    }
    return kinds[name]()


def head(name: str) -> Job:
    features, rng = torch.from_numpy(rows.clustered_features()[0]).to(DEVICE), np.random.default_rng(0)
    method, labels = easyfsl_head(name, features.shape[1]).to(DEVICE), torch.arange(5, device=DEVICE)
    # Drawn beforehand, which spares the peer its own sampler.
    episodes = [600 * rng.permutation(20)[:5, None] + rng.permutation(600)[:16] for _ in range(1000)]
    positions = [(torch.tensor(episode[:, 0]), torch.tensor(episode[:, 1:].ravel())) for episode in episodes]

    def job() -> int:
        support, queries = positions[rng.integers(len(positions))]
        with torch.no_grad():
            method.process_support_set(features[support], labels)
            method(features[queries]).argmax(1).cpu()
        return 1

    return job
