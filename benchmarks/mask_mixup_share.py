"""The share of a Mask Mixup step that goes on mixing, masking, cropping and ranking, and not on the network."""

import argparse
import timeit
from typing import Any

import jax
import numpy as np

from benchmarks import ours
from benchmarks.settings import recipe, training_parts
from fsl_jax.cli.process import make_a_device_of_each_core, restart_tuned
from fsl_jax.solvers import crop_doubts, kept_crops
from fsl_jax.tasks.mask_mixup import MaskMixup


def main() -> None:
    restart_tuned()
    make_a_device_of_each_core()
    parser = argparse.ArgumentParser(prog="python -m benchmarks.mask_mixup_share", description=__doc__)
    parser.add_argument("--config", default="mask_mixup_cifar_fs_small")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="config keys")
    arguments = parser.parse_args()
    source = arguments.config, "train", dict(pair.split("=", 1) for pair in arguments.set)
    step = min(timeit.repeat(ours.training(recipe(*source), False, 1), number=1, repeat=4))

    stage, task, split = training_parts(*source)
    positions, key = stage.sampler(split)(0), stage.key(1)
    batch = {"images": split.images[positions], "labels": split.labels[positions]}
    inputs = jax.jit(MaskMixup.inputs)(task, batch, key)
    features = jax.jit(MaskMixup.features)(task, inputs.groups(), key)

    @jax.jit
    def without_the_network(task: Any, batch: Any, key: jax.Array, views: Any, saliency: Any, features: Any) -> Any:
        task.views, task.saliency = lambda key, images: views, lambda pixels, labels: saliency
        inputs = task.inputs(batch, key)
        return inputs, kept_crops(task.for_each_episode(crop_doubts, inputs, features)[0])

    views, saliency = batch["images"] / np.float32(255), (inputs.salience.heat, inputs.salience.features)
    given = jax.device_put((task, batch, key, views, saliency, features))
    rest = np.min(timeit.repeat(lambda: jax.block_until_ready(without_the_network(*given)), number=1, repeat=20))
    print(f"{1e3 * rest:.1f} ms of a step of {1e3 * step:,.0f} ms: {rest / step:.1%}")


if __name__ == "__main__":
    main()
