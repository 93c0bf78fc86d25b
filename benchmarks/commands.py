"""Time whole processes against easyfsl on CIFAR-FS, from its PNG files, start-up and compilation included."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.settings import recipe, training_parts
from fsl_jax.data.benchmarks import BENCHMARKS
from fsl_jax.models.encoder import Model
from fsl_jax.models.encoder_file import save_model

CONFIG = "protonet_cifar_fs"


def timed(*words: object, **environment: str) -> tuple[float, str]:
    began = time.perf_counter()
    output = subprocess.check_output(list(map(str, words)), text=True, env=os.environ | environment)
    return time.perf_counter() - began, output.strip()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.commands", description=__doc__)
    parser.add_argument("command", choices=["train", "evaluate"], help=f"{CONFIG} to its end, or its test alone")
    parser.add_argument("data", type=Path, help="a folder with {train,test}/CLASS/*.png of CIFAR-100")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--workers", default="2", help="of the peer's training loader: see row loop_conv4_32")
    arguments = parser.parse_args()
    settings = json.dumps(recipe(CONFIG, "train", {}))
    peer = [sys.executable, "-m", "benchmarks.peers.commands", arguments.command, arguments.data, settings]
    peer_settings = {"BENCHMARK_WORKERS": arguments.workers, "BENCHMARK_COMPILE": "1" * (arguments.command == "train")}
    seconds: dict[str, list[float]] = {}
    for _ in range(arguments.rounds):
        with tempfile.TemporaryDirectory() as scratch:
            ours: list[object] = [Path(sys.executable).with_name("fsl-jax"), arguments.command]
            if arguments.command == "train":
                ours += [f"--config={CONFIG}", f"--config.data.path={arguments.data}", f"--workdir={scratch}/run"]
                sides = {"empty caches": ours, "easyfsl": peer}
            else:
                _, task, _ = training_parts(CONFIG, "train", {})
                save_model(Model(task.encoder, "prototype"), Path(scratch, "encoder.safetensors"), {})
                for name in BENCHMARKS["cifar_fs"].classes()["test"]:  # Both sides read the test classes alone.
                    for part in arguments.data.resolve().glob(f"*/{name}"):
                        (link := Path(scratch, "test classes", name, part.parent.name)).parent.mkdir(0o700, True, True)
                        link.symlink_to(part)
                ours += [f"--model={scratch}", f"--data={scratch}/test classes"]
                sides = {"empty caches": ours, "warm caches": ours, "easyfsl": peer}
            for name, words in sides.items():
                took, output = timed(*words, FSL_JAX_CACHE=f"{scratch}/cache", **peer_settings)
                seconds.setdefault(name, []).append(took)
                print(f"{name}, {took:.1f} s:\n{output}\n", file=sys.stderr)
    for name, times in seconds.items():
        ratio = median(seconds["easyfsl"]) / median(times)
        print(f"{name}: {median(times):.1f} s ({min(times):.1f} to {max(times):.1f}), ratio {ratio:.2f}")


if __name__ == "__main__":
    main()
