"""How many images a second one host delivers to its devices from a prepared store, and with how much memory."""

import argparse
import time
from pathlib import Path

import jax

from fsl_jax.data.dataset import name_and_path, open_dataset
from fsl_jax.data.feed import batches
from fsl_jax.data.samplers import shuffled_sampler
from fsl_jax.sharding import data_mesh

BATCH, STEPS = 256, 200


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.streaming", description=__doc__)
    parser.add_argument("data", help="a dataset's name or path")
    began = time.perf_counter()
    split = open_dataset(*name_and_path(parser.parse_args().data), side=84).splits["train"]
    print(f"Opened {len(split.images):,} images in {time.perf_counter() - began:.1f} s")
    for reading in ("first", "second"):  # The second finds the same rows in the page cache.
        began = time.perf_counter()
        spans = [range(step, step + 1) for step in range(STEPS)]
        for batch in batches(split, shuffled_sampler(len(split), BATCH, (0,)), spans, data_mesh(), "stream"):
            jax.block_until_ready(batch)
        print(f"{reading} reading: {BATCH * STEPS / (time.perf_counter() - began):,.0f} images a second")
    print(*(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("RssAnon")))


if __name__ == "__main__":
    main()
