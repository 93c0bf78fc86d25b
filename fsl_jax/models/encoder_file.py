"""One safetensors file that holds a model, and whatever its writer stores beside it."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import safetensors
import safetensors.numpy
from etils import epath

from fsl_jax.arrays import Arrays, filled, named_arrays
from fsl_jax.errors import UserError, require_format
from fsl_jax.files import write_atomically
from fsl_jax.models.description import Architecture, Preprocessing, Provenance
from fsl_jax.models.encoder import Encoder, Model

FORMAT_VERSION = 2
ENCODER_FILE = "encoder.safetensors"
# The description is a tensor of JSON bytes, since safetensors reads its own metadata only from local files.
DESCRIPTION = "description.json"
EXTRA = "extra."
# safetensors' own table for NumPy lacks bfloat16.
TYPES: dict[str, Any] = {f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "FIU" for size in (1, 2, 4, 8)}
TYPES |= {"BF16": jnp.bfloat16, "BOOL": bool}


@dataclasses.dataclass(frozen=True)
class StoredModel:
    """A model as it was read, before any network is built."""

    architecture: Architecture
    preprocessing: Preprocessing
    provenance: Provenance
    weights: Arrays = dataclasses.field(default_factory=dict)
    head: str = "cosine"
    notes: dict[str, Any] = dataclasses.field(default_factory=dict)
    extras: Arrays = dataclasses.field(default_factory=dict)

    def build(self, origin: object, image_size: int | None = None, precision: str = "auto") -> Model:
        blank = Encoder.blank(self.architecture, self.preprocessing.at_size(image_size), self.provenance, precision)
        return Model(filled(blank, self.weights, origin), self.head)


def save_model(model: Model, path: epath.PathLike, notes: dict[str, Any]) -> None:
    write_atomically(path, model_bytes(model, notes, {}))


def model_bytes(model: Model, notes: dict[str, Any], extras: Arrays) -> bytes:
    """`notes` and the arrays in `extras` are stored beside the weights, for whoever saves them."""
    encoder = model.encoder
    description = {
        "format_version": FORMAT_VERSION,
        "architecture": dataclasses.asdict(encoder.architecture),
        "preprocessing": dataclasses.asdict(encoder.preprocessing),
        "provenance": dataclasses.asdict(encoder.provenance),
        "head": model.head,
        "notes": notes,
    }
    arrays = named_arrays(encoder) | {EXTRA + name: array for name, array in extras.items()}
    tensors = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    tensors[DESCRIPTION] = np.frombuffer(json.dumps(description).encode(), np.uint8)
    return safetensors.numpy.save(tensors)


def stored_notes(path: Path) -> dict[str, Any]:
    """The notes of a file that fsl_jax saved, without reading its weights. Any other file has none."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return json.loads(file.get_tensor(DESCRIPTION).tobytes())["notes"]
    except (safetensors.SafetensorError, KeyError, ValueError):
        return {}


def read_tensors(path: epath.PathLike) -> Arrays:
    try:
        views = safetensors.deserialize(epath.Path(path).read_bytes())
        return {name: np.frombuffer(view["data"], TYPES[view["dtype"]]).reshape(view["shape"]) for name, view in views}
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is damaged or is not a safetensors file ({error}). Get a fresh copy.") from None
    except KeyError as kind:
        raise UserError(f"{path} holds tensors of type {kind}. Save them as float32, float16 or bfloat16.") from None


def read_model(path: epath.PathLike) -> StoredModel:
    return stored_model(read_tensors(path), path)


def stored_model(tensors: Arrays, path: object) -> StoredModel:
    if DESCRIPTION not in tensors:
        raise UserError(f"{path} was not saved by fsl_jax. For public weights, name the folder with their config.json.")
    description = json.loads(tensors.pop(DESCRIPTION).tobytes())
    if description["format_version"] == 1:
        description = _from_version_1(description)
    require_format(description["format_version"], FORMAT_VERSION, path)
    architecture = Architecture(**description["architecture"])
    try:
        architecture.backbone_class()
    except UserError:
        raise UserError(
            f"{path} has the backbone '{architecture.backbone}'. Install the package that provides it."
        ) from None
    return StoredModel(
        architecture,
        Preprocessing(**description["preprocessing"]),
        Provenance(**description["provenance"]),
        weights={name: array for name, array in tensors.items() if not name.startswith(EXTRA)},
        head=description["head"],
        notes=description["notes"],
        extras={name.removeprefix(EXTRA): array for name, array in tensors.items() if name.startswith(EXTRA)},
    )


def _from_version_1(description: dict[str, Any]) -> dict[str, Any]:
    """It has one card for everything, and names the pretraining data only in words."""
    card = description["card"]

    def part(*keys: str) -> dict[str, Any]:
        return {key: card[key] for key in keys}

    pretraining = [] if card["pretrained_on"] == "nothing" else card["pretrained_on"].split(" and ")
    outside_data = {"pretraining": pretraining, "saw_imagenet": "ImageNet" in card["pretrained_on"]}
    return {
        "format_version": 2,
        "architecture": part("backbone", "options", "support_depths"),
        "preprocessing": part("image_size", "mean", "std"),
        "provenance": part("trained_on", "trained_classes") | outside_data,
        "head": card["head"],
        "notes": description["notes"],
    }
