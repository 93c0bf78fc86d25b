"""Small data and configs that several test files share."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image


def class_image(label, index, size=16):
    colour = np.random.default_rng(label).integers(40, 215, 3)
    noise = np.random.default_rng([label, index]).integers(-40, 40, (size, size, 3))
    return (colour + noise).astype(np.uint8)


def write_class_folders(root, classes, images, size=16, first=0):
    names = [f"class{label:02}" for label in range(classes)] if isinstance(classes, int) else classes
    for label, name in enumerate(names):
        (root / name).mkdir(parents=True, exist_ok=True)
        for index in range(first, first + images):
            Image.fromarray(class_image(label, index, size)).save(root / name / f"{index:03}.png")
    return root


def flags(**changes):
    """Config flags, with `__` standing for a dot."""
    return [f"--config.{key.replace('__', '.')}={value}" for key, value in changes.items()]


def tiny(data, **changes):
    """Flags that shrink a Conv-4 config's model and evaluation."""
    sizes = dict(model__image_size=16, model__options__widths=(8, 8), eval__episodes=50, validation__episodes=50)
    return flags(**dict(data__name="folder", data__path=data, eval__shots=(1,), **sizes) | changes)


def metrics_of(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def results_of(run):
    return json.loads((run / "results.json").read_text())


def start(*words, **options):
    """The command in a process of its own."""
    command = [sys.executable, "-c", "from fsl_jax.cli import main; main()", *map(str, words)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def relative_error(found, expected):
    return float(np.abs(np.asarray(found) - expected).max() / np.abs(expected).max())


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


# Decomposed, as macOS stores them. Composed, they sort after "fig", which changes the seeded splits.
ACCENTED = ["e\u0301clair", "e\u0301cole", "fig", *(f"class{number:02}" for number in range(12))]
# Files that released versions wrote. tests/released/README.md says how.
RELEASED = Path(__file__).parent / "released"
