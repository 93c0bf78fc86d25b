"""The named benchmarks: their standard class splits, their sizes, and how to get them."""

import dataclasses
import json
from importlib import resources


@dataclasses.dataclass(frozen=True)
class Benchmark:
    name: str
    images: int
    how_to_get: str

    def classes(self) -> dict[str, list[str]]:
        return json.loads(resources.files("fsl_jax.data").joinpath("class_splits", f"{self.name}.json").read_text())


CIFAR = "Get CIFAR-100 as folders, cifar100/{train,test}/<class>/*.png"
IMAGENET_TERMS = "is cut from ImageNet, whose terms you must accept at https://image-net.org/download"
BENCHMARKS = {
    benchmark.name: benchmark
    for benchmark in (
        Benchmark("cifar_fs", 60_000, CIFAR),
        Benchmark("fc100", 60_000, CIFAR),
        Benchmark("cub", 11_788, "Get CUB_200_2011.tgz from https://data.caltech.edu/records/65de6-vp158"),
        Benchmark("mini_imagenet", 60_000, f"miniImageNet {IMAGENET_TERMS}"),
        Benchmark("tiered_imagenet", 779_165, f"tieredImageNet {IMAGENET_TERMS}"),
    )
}
