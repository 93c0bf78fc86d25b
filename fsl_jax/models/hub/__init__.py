"""Importing public PyTorch weights without PyTorch, from the Hugging Face hub or a folder like its repositories."""

import dataclasses
import json
import re

from etils import epath

from fsl_jax.errors import UserError
from fsl_jax.files import read_json
from fsl_jax.models.encoder_file import StoredModel, read_tensors
from fsl_jax.models.hub import timm_configs, transformers_configs
from fsl_jax.models.hub.names import Described, converted

WEIGHTS, SHARDS = "model.safetensors", "model.safetensors.index.json"
PROCESSORS = "preprocessor_config.json", "processor_config.json"
SUPPORTED = "timm's convnext_*, convnextv2_*, resnet18 to resnet152, vit_* and deit*, and transformers' " + ", ".join(
    transformers_configs.KINDS
)


def has_weights(folder: epath.Path) -> bool:
    return (folder / WEIGHTS).exists() or (folder / SHARDS).exists()


def fetch_model(name: str) -> epath.Path:
    """The folder of the hub model OWNER/NAME or OWNER/NAME@REVISION, downloaded unless it is in the hub's cache."""
    if not (match := re.fullmatch(r"(\w[\w.-]*/\w[\w.-]*)(?:@(\w[\w./-]*))?", name)):
        raise UserError(f"There is no model at {name}. Give a run's folder, a folder of weights or a hub id.")
    import huggingface_hub  # Slow to import, and only hub ids need it.

    repository, revision = match.groups()

    def fetch(*files: str) -> epath.Path | None:
        """The first of them that the repository has."""
        for file in files:
            if isinstance(cached := huggingface_hub.try_to_load_from_cache(repository, file, revision=revision), str):
                return epath.Path(cached)
        for file in files:
            try:
                return epath.Path(huggingface_hub.hf_hub_download(repository, file, revision=revision))
            except huggingface_hub.errors.RemoteEntryNotFoundError:
                continue
            except Exception as error:  # The hub client passes on the errors of whichever HTTP library it uses.
                raise UserError(
                    f"{name} is not a folder, and its {file} could not be fetched from the Hugging Face hub "
                    f"({type(error).__name__}). Check the name and the network, or copy its JSON and safetensors "
                    "files to a folder and name that."
                ) from None
        return None

    def required(*files: str) -> epath.Path:
        if (path := fetch(*files)) is None:
            raise UserError(f"{name} has no {files[0]}. Save the model as safetensors in a folder, and name that.")
        return path

    folder = required("config.json").parent
    # Refuse an unsupported model before downloading its weights.
    if _describe(folder, name).needs_processor:
        fetch(*PROCESSORS)
    if required(WEIGHTS, SHARDS).name == SHARDS:
        for shard in _weight_files(folder):
            required(shard)
    return folder


def import_model(folder: epath.Path, name: str) -> StoredModel:
    """`name` is what the user called it, which may tell what it was pretrained on."""
    described = _describe(folder, name)
    tensors = {key: tensor for file in _weight_files(folder) for key, tensor in read_tensors(folder / file).items()}
    return dataclasses.replace(described.model, weights=converted(tensors, described))


def _weight_files(folder: epath.Path) -> list[str]:
    if (folder / WEIGHTS).exists():
        return [WEIGHTS]
    try:
        files = sorted(set(read_json(folder / SHARDS)["weight_map"].values()))
    except (json.JSONDecodeError, KeyError) as error:
        raise UserError(f"{folder / SHARDS} is damaged ({error!r}). Get a fresh copy.") from None
    if outside := [file for file in files if epath.Path(file).name != file]:
        raise UserError(f"{folder / SHARDS} names {outside[0]}, which is not in its folder.")
    return files


def _describe(folder: epath.Path, name: str) -> Described:
    try:
        config = read_json(folder / "config.json")
        if "architecture" in config:
            described = timm_configs.describe(config)
        else:
            processor: dict = next((read_json(folder / file) for file in PROCESSORS if (folder / file).exists()), {})
            described = transformers_configs.describe(config, processor.get("image_processor", processor), name)
    except (FileNotFoundError, json.JSONDecodeError, KeyError) as error:
        raise UserError(
            f"{folder / 'config.json'} is missing or incomplete ({error!r}). Keep the model's own beside its weights."
        ) from None
    if described is None:
        kind = config.get("architecture") or config.get("model_type") or "unnamed"
        raise UserError(f"The architecture '{kind}' cannot be imported. Supported: {SUPPORTED}.")
    return described
