"""Opening anything that can be given as MODEL."""

import hashlib

import numpy as np
from etils import epath

from fsl_jax.arrays import named_arrays
from fsl_jax.errors import UserError
from fsl_jax.files import folder_path, read_json
from fsl_jax.models.encoder import Encoder, Model
from fsl_jax.models.encoder_file import ENCODER_FILE, read_model
from fsl_jax.models.hub import fetch_model, has_weights, import_model


def weights_fingerprint(encoder: Encoder) -> str:
    """Of the weights and the normalisation that they expect. Runs store it, so it must never change."""
    hasher = hashlib.sha256(repr((encoder.preprocessing.mean, encoder.preprocessing.std)).encode())
    for name, array in sorted(named_arrays(encoder).items()):
        hasher.update(name.encode())
        hasher.update(np.ascontiguousarray(array).data)
    return hasher.hexdigest()[:16]


def _is_unfinished_run(folder: epath.Path) -> bool:
    """Whether it lacks a final model, or holds one from before its steps were raised."""
    if not (folder / "metrics.jsonl").exists() or (folder / "results.json").exists():
        return False
    if not (folder / ENCODER_FILE).exists():
        return True
    config = read_json(folder / "config.json") if (folder / "config.json").exists() else {"stages": []}
    summaries = {name: folder / "stages" / name / "summary.json" for name in config["stages"]}
    return any(path.exists() and read_json(path)["steps"] != config[name]["steps"] for name, path in summaries.items())


def open_model(name: epath.PathLike, *, image_size: int | None = None, precision: str = "auto") -> Model:
    path = folder_path(name)
    if not path.exists():
        path = fetch_model(str(name))
    if _is_unfinished_run(path):
        raise UserError(f"The run {name} has not finished. Run its command again, or name a folder under its stages/.")
    if (path / ENCODER_FILE).exists() or path.is_file():
        stored = read_model(path if path.is_file() else path / ENCODER_FILE)
    elif has_weights(path):
        stored = import_model(path, str(name))
    else:
        raise UserError(f"{name} holds no model: neither a run's {ENCODER_FILE} nor public model.safetensors.")
    return stored.build(name, image_size, precision)


def load_encoder(model: epath.PathLike, *, image_size: int | None = None, precision: str = "auto") -> Encoder:
    """Open a run's folder, a hub id such as `facebook/dinov2-small`, or a local folder of such weights.

    `image_size` replaces the model's own input size.
    """
    return open_model(model, image_size=image_size, precision=precision).encoder
