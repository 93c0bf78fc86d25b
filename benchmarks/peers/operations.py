"""The peers' side of each row, with their best ordinary settings: channels last, data in memory, bfloat16 on a GPU."""

import os
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import nn

from benchmarks import rows
from benchmarks.rows import Job

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Residual(nn.Module):
    """A block of ResNet-12."""

    def __init__(self, inputs: int, outputs: int, pool: bool) -> None:
        super().__init__()
        first, second, third = (_conv_norm(width, outputs, 3) for width in (inputs, outputs, outputs))
        self.branch = nn.Sequential(first, nn.LeakyReLU(0.1, True), second, nn.LeakyReLU(0.1, True), third)
        self.shortcut = _conv_norm(inputs, outputs, 1)
        self.finish = nn.Sequential(nn.MaxPool2d(2) if pool else nn.Identity(), nn.LeakyReLU(0.1))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.finish(self.branch(x) + self.shortcut(x))


def _conv_norm(inputs: int, outputs: int, size: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False), nn.BatchNorm2d(outputs))


def _backbone(name: str) -> nn.Module:
    if name == "conv4":
        blocks = (nn.Sequential(_conv_norm(width, 64, 3), nn.MaxPool2d(2), nn.ReLU()) for width in (3, 64, 64, 64))
        return nn.Sequential(*blocks, nn.Flatten())
    if name.startswith("resnet12"):
        wide = name.endswith("wide")
        widths = (3, 64, 160, 320, 640) if wide else (3, 64, 128, 256, 512)
        residuals = (Residual(inputs, outputs, wide or outputs < 512) for inputs, outputs in pairwise(widths))
        return nn.Sequential(*residuals, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    if name == "vit":
        import transformers

        return transformers.Dinov2Model(
            transformers.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)
        )
    import timm

    return timm.create_model({"convnext": "convnext_tiny", "dual": "convnext_small"}[name], num_classes=0)


def _ready(model: nn.Module) -> Any:
    torch.backends.cudnn.benchmark = True
    model = model.to(DEVICE, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return torch.compile(model) if os.environ.get("BENCHMARK_COMPILE") else model


def _pixels(count: int, size: int) -> torch.Tensor:
    return (torch.from_numpy(rows.random_images(count, size)).permute(0, 3, 1, 2) / 255).to(DEVICE)


def _autocast() -> torch.autocast:
    return torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda")


def _training(models: list[nn.Module], loss: Callable[[], torch.Tensor], count: int) -> Job:
    optimizer = torch.optim.SGD(nn.ModuleList(models).parameters(), 1e-5, momentum=0.9, fused=True)

    def job() -> int:
        with _autocast():
            value = loss()
        optimizer.zero_grad()
        value.backward()
        optimizer.step()
        value.item()
        return count

    return job


def episodic_step(backbone: str, size: int, way: int, shot: int, queries: int) -> Job:
    towers = [_ready(_backbone(name)) for name in ([backbone, "convnext"] if backbone == "dual" else [backbone])]
    pixels, sizes = _pixels(way * (shot + queries), size), [way * shot, way * queries]
    labels = torch.arange(way, device=DEVICE).repeat_interleave(queries)

    def loss() -> torch.Tensor:
        parts = (
            towers[0](pixels).split(sizes) if len(towers) == 1 else map(lambda f, x: f(x), towers, pixels.split(sizes))
        )
        support, query = (part.float() for part in parts)
        return nn.functional.cross_entropy(-torch.cdist(query, support.reshape(way, shot, -1).mean(1)), labels)

    return _training(towers, loss, len(pixels))


def _view_batches(size: int, batch: int) -> Iterator[list[torch.Tensor]]:
    from lightly.transforms import SimCLRTransform
    from PIL import Image

    transform = SimCLRTransform(
        size, cj_bright=0.4, cj_contrast=0.4, cj_sat=0.2, cj_hue=0.1, min_scale=0.2, gaussian_blur=0
    )
    photos = [Image.fromarray(image) for image in rows.random_images(batch, size)]

    class Views(torch.utils.data.Dataset):
        def __len__(self) -> int:
            return 10**7

        def __getitem__(self, index: int) -> Any:
            return transform(photos[index % batch])

    return iter(
        torch.utils.data.DataLoader(Views(), batch, num_workers=os.cpu_count() or 1, pin_memory=DEVICE == "cuda")
    )


def _criterion(name: str) -> nn.Module:
    from lightly.loss import BarlowTwinsLoss, NTXentLoss

    return BarlowTwinsLoss(0.0051) if name == "barlow_twins" else NTXentLoss(0.1)


def ssl_step(method: str, size: int, batch: int) -> Job:
    hidden, width = rows.PROJECTOR
    projector = [nn.Linear(512, hidden, False), nn.BatchNorm1d(hidden), nn.ReLU(), nn.Linear(hidden, width, False)]
    model, criterion = _ready(nn.Sequential(_backbone("resnet12"), *projector)), _criterion(method)
    batches = _view_batches(size, batch)

    def loss() -> torch.Tensor:
        pixels = torch.cat(next(batches)).to(DEVICE, memory_format=torch.channels_last)
        return criterion(*model(pixels).float().chunk(2))

    return _training([model], loss, batch)


def embed(backbone: str, size: int, count: int) -> Job:
    model, pixels = _ready(_backbone(backbone).eval()), _pixels(count, size)

    def job() -> int:
        with torch.inference_mode(), _autocast():
            for batch in pixels.split(4 if DEVICE == "cpu" else count):
                features = model(batch)
                getattr(features, "pooler_output", features).cpu()
        return count

    return job


def views(size: int, count: int) -> Job:
    batches = _view_batches(size, 32)
    # Many batches, so that the few that the workers prepared between rounds count for little.
    return lambda: sum(len(next(batches)[0]) for _ in range(count // 32))


def loss(name: str, batch: int, width: int) -> Job:
    pair, criterion = torch.randn(2, batch, width, device=DEVICE, requires_grad=True), _criterion(name)
    return lambda: (torch.autograd.grad(criterion(*pair), pair)[0][0, 0, 0].item(), 1)[1]


def lasso_paths(count: int) -> Job:
    from sklearn.linear_model import lars_path

    grams, correlations = (part.astype(float) for part in rows.lasso_problems(count))
    factors = np.linalg.cholesky(grams)
    problems = list(zip(factors.mT, np.linalg.solve(factors, correlations[..., None])[..., 0], strict=True))
    return lambda: len([lars_path(design, target, method="lasso") for design, target in problems])


def prepare(count: int, size: int) -> Job:
    from torchvision import datasets, transforms

    rows.write_photos(os.environ["BENCHMARK_SCRATCH"], count)
    resize = transforms.Compose([transforms.Resize(size), transforms.CenterCrop(size), transforms.PILToTensor()])
    photos = datasets.ImageFolder(os.environ["BENCHMARK_SCRATCH"], resize)
    loader = torch.utils.data.DataLoader(photos, 10, num_workers=os.cpu_count() or 1, persistent_workers=True)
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
