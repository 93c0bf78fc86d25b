"""Saving an encoder as one safetensors file, and opening anything that can be given as MODEL."""

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from etils import epath

from fsl_jax.arrays import Arrays, filled, named_arrays
from fsl_jax.errors import UserError, require_format
from fsl_jax.files import read_json, write_atomically
from fsl_jax.models.encoder import Card, Encoder
from fsl_jax.models.hub import fetch_model, import_model

FORMAT_VERSION = 1
ENCODER_FILE = "encoder.safetensors"
# The description is a tensor of JSON bytes, since safetensors reads its own metadata only from local files.
DESCRIPTION = "description.json"
EXTRA = "extra."


def save_encoder(encoder: Encoder, path: epath.PathLike, notes: dict[str, Any]) -> None:
    write_atomically(path, encoder_bytes(encoder, notes, {}))


def encoder_bytes(encoder: Encoder, notes: dict[str, Any], extras: Arrays) -> bytes:
    """`notes` and the arrays in `extras` are stored beside the weights, for whoever saves them."""
    description = {"format_version": FORMAT_VERSION, "card": dataclasses.asdict(encoder.card), "notes": notes}
    arrays = named_arrays(encoder) | {EXTRA + name: array for name, array in extras.items()}
    tensors = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    tensors[DESCRIPTION] = np.frombuffer(json.dumps(description).encode(), np.uint8)
    return safetensors.numpy.save(tensors)


def stored_notes(path: Path) -> dict[str, Any]:
    """The notes of a file that fsl_jax saved, without reading its weights. Any other file has none."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return json.loads(file.get_tensor(DESCRIPTION).tobytes())["notes"]
    except (safetensors.SafetensorError, KeyError, ValueError):
        return {}


def weights_fingerprint(encoder: Encoder) -> str:
    """Of the weights and the normalisation that they expect. Runs store it, so it must never change."""
    hasher = hashlib.sha256(repr((encoder.card.mean, encoder.card.std)).encode())
    for name, array in sorted(named_arrays(encoder).items()):
        hasher.update(name.encode())
        hasher.update(np.ascontiguousarray(array).data)
    return hasher.hexdigest()[:16]


def read_tensors(path: epath.PathLike) -> Arrays:
    try:
        return safetensors.numpy.load(epath.Path(path).read_bytes())
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is damaged or is not a safetensors file ({error}). Get a fresh copy.") from None
    except KeyError as kind:
        raise UserError(f"{path} holds tensors of type {kind}. Save them as float32 or float16.") from None


def read_encoder(path: epath.PathLike) -> tuple[Card, Arrays, dict[str, Any]]:
    """The card, the weights, and the notes with the extra arrays among them."""
    tensors = read_tensors(path)
    if DESCRIPTION not in tensors:
        raise UserError(f"{path} was not saved by fsl_jax. For public weights, name the folder with their config.json.")
    description = json.loads(tensors.pop(DESCRIPTION).tobytes())
    require_format(description["format_version"], FORMAT_VERSION, path)
    extras = {name.removeprefix(EXTRA): tensors.pop(name) for name in list(tensors) if name.startswith(EXTRA)}
    card = Card(**description["card"])
    try:
        card.architecture()
    except UserError:
        raise UserError(f"{path} has the backbone '{card.backbone}'. Install the package that provides it.") from None
    return card, tensors, description["notes"] | extras


def _is_unfinished_run(folder: epath.Path) -> bool:
    """Whether it lacks a final model, or holds one from before its steps were raised."""
    if not (folder / "metrics.jsonl").exists() or (folder / "results.json").exists():
        return False
    if not (folder / ENCODER_FILE).exists():
        return True
    config = read_json(folder / "config.json") if (folder / "config.json").exists() else {"stages": []}
    summaries = {name: folder / "stages" / name / "summary.json" for name in config["stages"]}
    return any(path.exists() and read_json(path)["steps"] != config[name]["steps"] for name, path in summaries.items())


def load_encoder(model: epath.PathLike, *, image_size: int | None = None, precision: str = "auto") -> Encoder:
    """Open a run's folder, a hub id such as `facebook/dinov2-small`, or a local folder of such weights.

    `image_size` replaces the model's own input size.
    """
    path = epath.Path(model).expanduser()
    if not path.exists():
        path = fetch_model(str(model))
    if _is_unfinished_run(path):
        raise UserError(f"The run {model} has not finished. Run its command again, or name a folder under its stages/.")
    if (path / ENCODER_FILE).exists() or path.is_file():
        card, tensors, _ = read_encoder(path if path.is_file() else path / ENCODER_FILE)
    elif (path / "model.safetensors").exists():
        card, tensors = import_model(path, read_tensors(path / "model.safetensors"))
    else:
        raise UserError(f"{model} holds no model: neither a run's {ENCODER_FILE} nor public model.safetensors.")
    card = card.replace(image_size=image_size or card.image_size)
    return filled(Encoder.blank(card, precision), tensors, model)
