"""Small data and configs that several test files share."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import safetensors.numpy
from flax import nnx
from PIL import Image

from fsl_jax.data.decoding import Decoder
from fsl_jax.data.records import Record
from fsl_jax.models.description import Architecture, Preprocessing
from fsl_jax.models.encoder import Encoder

ROOT = Path(__file__).parents[1]


def new_encoder(backbone, size, support_depths=(), precision="float32", **options):
    return Encoder(
        Architecture(backbone, options, support_depths), Preprocessing(size), precision=precision, rngs=nnx.Rngs(0)
    )


def blank_encoder(backbone, size, precision="auto", **options):
    return Encoder.blank(Architecture(backbone, options), Preprocessing(size), precision=precision)


def decode(image, side):
    return Decoder(side).square(Record(image))[0]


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


def write_photos(root, classes, images, first=0):
    """JPEGs that are not square, and exactly twice the height of a 16 px model's input."""
    for label in range(classes):
        (root / f"class{label:02}").mkdir(parents=True, exist_ok=True)
        for index in range(first, first + images):
            Image.fromarray(class_image(label, index, 40)[:32]).save(root / f"class{label:02}" / f"{index:03}.jpg")
    return root


def write_timm_folder(folder, architecture="convnext_atto", change=lambda tensors: None):
    """A one-block ConvNeXt, named and laid out as timm saves it."""
    block = "stages.0.blocks.0."
    shapes = {"stem.0": (4, 3, 4, 4), "stem.1": (4,), "head.norm": (4,), "head.fc": (10, 4), f"{block}norm": (4,)}
    shapes |= {f"{block}conv_dw": (4, 1, 7, 7), f"{block}mlp.fc1": (16, 4, 1, 1), f"{block}mlp.fc2": (4, 16, 1, 1)}
    tensors = {f"{name}.weight": normal(*shape) for name, shape in shapes.items()} | {f"{block}gamma": normal(4)}
    tensors |= {f"{name}.bias": normal(shape[0]) for name, shape in shapes.items()}
    change(tensors)
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    recipe = {"tag": "d2_in1k", "input_size": [3, 16, 16], "mean": [0.5] * 3, "std": [0.25] * 3}
    config = {"architecture": architecture, "pretrained_cfg": recipe, "model_args": {"depths": [1], "dims": [4]}}
    (folder / "config.json").write_text(json.dumps(config))
    return tensors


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
