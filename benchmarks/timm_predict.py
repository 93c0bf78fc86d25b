"""A whole program on timm that does what `fsl-jax predict` does: SUPPORT QUERIES SIZE.

It stands apart from `peers`, whose imports would slow its start.
"""

import sys

import timm
import torch
from torchvision import datasets, transforms

from fsl_jax.cores import usable_cores


def embedded(model: torch.nn.Module, folder: str, size: int) -> tuple[torch.Tensor, datasets.ImageFolder]:
    square = transforms.Compose([transforms.Resize(size), transforms.CenterCrop(size), transforms.ToTensor()])
    photos = datasets.ImageFolder(folder, square)
    loader = torch.utils.data.DataLoader(photos, 32, num_workers=usable_cores())
    features = torch.cat([model(pixels.to(memory_format=torch.channels_last)) for pixels, _ in loader])
    return torch.nn.functional.normalize(features), photos


@torch.inference_mode()
def main(support_folder: str, query_folder: str, size: str) -> None:
    model = timm.create_model("resnet18", num_classes=0).eval().to(memory_format=torch.channels_last)
    (support, examples), (queries, photos) = (embedded(model, f, int(size)) for f in (support_folder, query_folder))
    centres = torch.nn.functional.one_hot(torch.tensor(examples.targets)).float().T @ support
    for (path, _), label in zip(photos.samples, (queries @ centres.T).argmax(1), strict=True):
        print(path, examples.classes[label], sep=",")


if __name__ == "__main__":
    main(*sys.argv[1:])
