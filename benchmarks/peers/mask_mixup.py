"""The full Mask Mixup loss in plain PyTorch, batched throughout, with scikit-learn's `lars_path` to rank the crops."""

import numpy as np
import torch
from sklearn.linear_model import lars_path
from torch import Tensor, nn
from torch.nn import functional

from benchmarks import rows
from benchmarks.peers.networks import DEVICE, backbone, on_device, ready
from benchmarks.rows import Recipe


def _ranks(values: Tensor) -> Tensor:
    return values.argsort(-1).argsort(-1)


def _entry_points(design: np.ndarray, target: np.ndarray) -> np.ndarray:
    alphas, _, path = lars_path(design, target, method="lasso")
    return np.where(path.any(1), alphas[(path != 0).argmax(1) - 1], 0)


class MaskMixup(nn.Module):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.encoder = ready(backbone(recipe["backbone"], **recipe["options"]))
        self.classifier = nn.Linear(recipe["features"], rows.CLASSES)
        self.options, self.size = recipe["stage"]["method"], recipe["size"]
        self.way, self.shot = recipe["stage"]["episode"]["way"], recipe["stage"]["episode"]["shot"]

    def foreground(self, support: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Each support's salient blocks, and its features."""
        pixels, grid = support.detach().requires_grad_(), self.options["grid"]
        features = self.encoder.eval()(pixels)
        loss = functional.cross_entropy(self.classifier(features), labels, reduction="sum")
        self.encoder.train()
        saliency = torch.autograd.grad(loss, pixels)[0].square().mean(1).sqrt()
        means = functional.adaptive_avg_pool2d(saliency, grid).flatten(1)
        return _ranks(-means) < round(self.options["foreground_share"] * grid * grid), features.detach().float()

    def to_pixels(self, blocks: Tensor) -> Tensor:
        return functional.interpolate(blocks.float().unflatten(1, (1, self.options["grid"], -1)), self.size)

    def blend_weights(self, salient: Tensor, partner: Tensor) -> Tensor:
        return torch.where(salient == salient[partner], torch.rand(len(salient), 1, device=DEVICE), salient)

    def mix(self, support: Tensor, salient: Tensor) -> Tensor:
        count = salient.sum(1, keepdim=True)
        hidden = (count * (1 + torch.rand(count.shape, device=DEVICE)) / 4).clamp(max=self.options["masked_blocks"])
        place, hidden = _ranks(torch.rand(salient.shape, device=DEVICE) - 2 * salient), hidden.long()
        masked = torch.where(salient, place < hidden, place - count < self.options["masked_blocks"] - hidden)
        partner = torch.arange(len(support), device=DEVICE).reshape(-1, self.shot).roll(-1, 1).flatten()
        weights = torch.where(masked | masked[partner], masked[partner], self.blend_weights(salient, partner))
        return support[partner].lerp(support, self.to_pixels(weights)) * self.to_pixels(~(masked & masked[partner]))

    def fuse(self, support: Tensor, salient: Tensor, labels: Tensor, episodes: int) -> tuple[Tensor, Tensor]:
        order = torch.rand(episodes, len(support) // episodes, device=DEVICE).argsort(1)
        partner = (order + order.shape[1] * torch.arange(episodes, device=DEVICE)[:, None]).flatten()
        weights = self.to_pixels(self.blend_weights(salient, partner))
        targets = functional.one_hot(labels, rows.CLASSES).float()
        return support[partner].lerp(support, weights), targets[partner].lerp(targets, weights.mean((2, 3)))

    def crop(self, queries: Tensor) -> Tensor:
        count, size = self.options["crops"], self.options["crop_size"] or self.size
        side = torch.empty(len(queries) * count, 1, 1, device=DEVICE).uniform_(*self.options["crop_area"]).sqrt()
        shift = (1 - side) * (2 * torch.rand(len(side), 2, 1, device=DEVICE) - 1)
        boxes = torch.cat([side * torch.eye(2, device=DEVICE), shift], 2)
        grid = functional.affine_grid(boxes, [len(side), 3, size, size], align_corners=False).float()
        crops = functional.grid_sample(queries, grid.reshape(len(queries), -1, size, 2), align_corners=False)
        return on_device(crops.unflatten(2, (count, size)).transpose(1, 2).flatten(0, 1))

    def doubts(self, support: Tensor, crops: Tensor) -> Tensor:
        """For one episode."""
        count, ridge = self.options["crops"], self.options["ridge"]
        stacked = functional.normalize(torch.cat([support, crops.detach()]).double())
        stacked = stacked - stacked.mean(0)
        stacked = stacked / stacked.square().sum(1).mean().sqrt()
        classes = torch.eye(self.way, device=DEVICE).double() - 1 / self.way
        targets = torch.cat([classes.repeat_interleave(len(part) // self.way, 0) for part in (support, crops)])
        maker = ridge * torch.linalg.inv(stacked @ stacked.T + ridge * torch.eye(len(stacked), device=DEVICE))
        own = torch.arange(len(support), len(stacked), device=DEVICE).reshape(-1, count)
        factors = torch.linalg.cholesky(maker[own[:, :, None], own[:, None]])
        whitened = torch.linalg.solve_triangular(factors, (maker @ targets)[own], upper=False)
        problems = zip(factors.mT.cpu().numpy(), whitened.mT.cpu().numpy(), strict=True)
        entries = [[_entry_points(design, target) for target in columns] for design, columns in problems]
        return torch.tensor(np.max(entries, 1), device=DEVICE)

    def forward(self, batch: list[Tensor]) -> Tensor:
        episodes, count = len(batch[0]), self.options["crops"]
        support, queries = (on_device(part.flatten(0, 1)) for part in (batch[0], batch[2]))
        support_labels, query_labels = (batch[4].gather(1, part).flatten().to(DEVICE) for part in (batch[1], batch[3]))
        salient, unmixed = self.foreground(support, support_labels)
        fused, targets = self.fuse(support, salient, support_labels, episodes)
        groups = [self.mix(support, salient), fused, queries]
        mixed, fused, whole = self.encoder(on_device(torch.cat(groups))).float().split([len(x) for x in groups])
        crops = self.encoder(self.crop(queries)).float()

        by_episode = [part.unflatten(0, (episodes, -1)) for part in (unmixed, crops, mixed)]
        place = _ranks(torch.cat([self.doubts(*pair) for pair in zip(*by_episode[:2], strict=True)])).flatten()
        kept = (place >= self.options["drop_best"]) & (place < count - self.options["drop_worst"])
        anchors, positives = (functional.normalize(part, dim=2) for part in by_episode[1:])
        scores = (self.options["scale"] * anchors @ positives.mT).flatten(0, 1).float()
        classes = batch[3].flatten().repeat_interleave(count).to(DEVICE)
        contrastive = functional.cross_entropy(scores.unflatten(1, (self.way, -1)).logsumexp(2)[kept], classes[kept])
        crop_labels = query_labels.repeat_interleave(count)
        classified = (fused, targets), (mixed, support_labels), (whole, query_labels), (crops[kept], crop_labels[kept])
        classification = sum(functional.cross_entropy(self.classifier(x), y) for x, y in classified) / 2
        return classification + self.options["contrastive_weight"] * contrastive
