"""Time every command as a whole process: with empty caches, again, and on ten times the input."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.rows import write_photos

CLASSES, PHOTOS, SIZE = 8, 120, 144
API = "import sys, fsl_jax; fsl_jax.FewShotClassifier.load('animals').predict(sys.argv[1])"


def commands(scale: int) -> dict[str, list[str]]:
    """In an order in which each finds what it needs. The sizes are those of no config and no other benchmark."""
    model, photos = f"--model=run --image-size={SIZE}", f"photos{scale}"
    lines = {
        "prepare": f"prepare {photos} --image-size={SIZE}",
        "train": f"train --config=protonet_cifar_fs --workdir=run --config.train.steps={10 * scale} "
        "--config.data.name=glyphs --config.model.backbone=resnet18 --config.model.image_size=40 "
        "--config.train.episode.way=6 --config.validation.images_per_class=20 --config.eval.images_per_class=20",
        "evaluate": f"evaluate {model} --data={photos} --way=7 --shot=3 --queries=9 --episodes={3000 * scale}",
        "fit": f"fit {model} --support={photos} --output=animals",
        "predict": f"predict {model} --support=photos1 {photos}",
        "report": "report --output=page.html" + " run" * scale,
        "export": "export animals --output=animals.onnx",
    }
    program = str(Path(sys.executable).with_name("fsl-jax"))
    return {name: [program, *line.split()] for name, line in lines.items()} | {
        "FewShotClassifier.predict": [sys.executable, "-c", API, photos],
        "predict, in PyTorch": [sys.executable, "-m", "benchmarks.timm_predict", "photos1", photos, str(SIZE)],
    }


def measured(words: list[str], folder: Path) -> tuple[float, float, int]:
    """Seconds, peak megabytes, and how many programs were compiled and cached."""
    environment = os.environ | {"FSL_JAX_CACHE": str(folder / "cache"), "PYTHONPATH": str(Path(__file__).parents[1])}
    if "train" in words:
        shutil.rmtree(folder / "run", ignore_errors=True)
    before, began = len(list(folder.glob("cache/compiled/*"))), time.perf_counter()
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(words, cwd=folder, env=environment, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        output.seek(0)
        if status:
            raise SystemExit(output.read())
    return time.perf_counter() - began, usage.ru_maxrss / 1024, len(list(folder.glob("cache/compiled/*"))) - before


def main() -> None:
    print("| command | cold, s | warm, s | ten times, s | peak MB, warm / ten times | programs compiled |")
    print("|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for scale in (1, 10):
            (folder / f"photos{scale}").mkdir()
            write_photos(str(folder / f"photos{scale}"), PHOTOS * scale, CLASSES)
        for name, words in commands(1).items():
            shutil.rmtree(folder / "cache", ignore_errors=True)
            times, peaks, programs = zip(
                *(measured(w, folder) for w in (words, words, commands(10)[name])), strict=True
            )
            cells = [f"{seconds:.1f}" for seconds in times]
            cells += [f"{peaks[1]:,.0f} / {peaks[2]:,.0f}", " / ".join(map(str, programs))]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
