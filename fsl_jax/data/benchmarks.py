"""The named benchmarks: their standard class splits, their sizes, and how to get them."""

import dataclasses
import json
from importlib import resources


@dataclasses.dataclass(frozen=True)
class Benchmark:
    name: str
    images: int
    download: tuple[str, str] | None = None  # An official, open URL and its MD5.
    how_to_get: str = ""
    from_imagenet: bool = False

    def classes(self) -> dict[str, list[str]]:
        return json.loads(resources.files("fsl_jax.data").joinpath("class_splits", f"{self.name}.json").read_text())


CIFAR_100 = "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz", "eb9058c3a382ffc7106e4002c42a8d85"
CUB = "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz", "97eceeb196236b17998738112f37df78"
IMAGENET = (
    "It is cut from ImageNet, which may not be redistributed. To get it:\n"
    "  1. Accept the terms at https://image-net.org/challenges/LSVRC/2012/ and get the 2012 training images.\n"
    "  2. Unpack them to one folder a class, as in DIR/n01532829/*.JPEG.\n"
)
MINI = (
    f"{IMAGENET}  3. Put train.csv, val.csv and test.csv, which choose 600 images a class, in DIR. They are at\n"
    "     https://github.com/twitter-research/meta-learning-lstm/tree/master/data/miniImagenet\n"
    "A copy you hold also works: class folders, mini-imagenet-cache-*.pkl or miniImageNet_category_split_*.pickle."
)
TIERED = f"{IMAGENET}A copy you hold also works: class folders, *_images_png.pkl or *_images.npz."

BENCHMARKS = {
    benchmark.name: benchmark
    for benchmark in (
        Benchmark("cifar_fs", 60_000, CIFAR_100),
        Benchmark("fc100", 60_000, CIFAR_100),
        Benchmark("cub", 11_788, CUB),
        Benchmark("mini_imagenet", 60_000, how_to_get=MINI, from_imagenet=True),
        Benchmark("tiered_imagenet", 779_165, how_to_get=TIERED, from_imagenet=True),
    )
}
