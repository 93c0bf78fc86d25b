"""A run's `config.json`: what it records, and which other config may continue the run."""

import json
import re
from collections.abc import Collection

from etils import epath
from ml_collections import ConfigDict

from fsl_jax.errors import UserError, require_format
from fsl_jax.files import read_json
from fsl_jax.recipe.loading import flatten
from fsl_jax.run_format import FORMAT_VERSION, Record, upgraded
from fsl_jax.training.checkpoints import saved_steps
from fsl_jax.training.health import Health

# These change neither the batches nor the weights. The data is compared by fingerprint, wherever it lies.
HARMLESS = re.compile(
    r"data\.(path|placement|numbering|labels|framing)|[^.]+\.(log_every|checkpoint_every|remat|profile_steps)|probe\..*"
    r"|eval\.(episodes|images_per_class|distortion|imbalance|heads|every_stage)"
)
# What may change in a stage that has diverged.
REMEDIES = {f"optimizer.{key}" for key in ("learning_rate", "warmup", "clip_norm", "backbone_scale", "vector_scale")}


def as_json(config: ConfigDict) -> Record:
    return json.loads(json.dumps({key: value for key, value in config.to_dict().items() if key != "sweep"}))


def new_record(config: ConfigDict, data_fingerprint: str, init_fingerprint: str) -> Record:
    fingerprints = {"data_fingerprint": data_fingerprint, "init_fingerprint": init_fingerprint}
    return {"format_version": FORMAT_VERSION, **as_json(config), **fingerprints, "changed_midway": []}


def read_record(folder: epath.Path) -> Record | None:
    """The folder's record in today's format, if it has one."""
    if not (folder / "config.json").exists():
        return None
    try:
        stored = read_json(folder / "config.json")
    except ValueError:
        stored = None
    if not isinstance(stored, dict) or "stages" not in stored:
        raise UserError(f"{folder} holds a config.json that is not a run's. Name a new or empty --workdir.")
    stored = upgraded(stored)
    require_format(stored.get("format_version"), FORMAT_VERSION, folder)
    return stored


def diverged_stages(folder: epath.Path, record: Record) -> dict[str, Health]:
    healths = {name: Health.read(folder / "stages" / name) for name in record["stages"]}
    return {name: health for name, health in healths.items() if health and health.diverged}


def continued(folder: epath.Path, stored: Record, wanted: Record, *, may_extend: bool) -> Record:
    """The record of the stored run going on as `wanted`, if that is the same experiment."""
    before, now = flatten(stored), flatten(wanted)
    # Like the data, the starting model is compared by content wherever it lies, once its content is known.
    ignored = {"changed_midway", "init_fingerprint" if stored["init_fingerprint"] is None else "init_from"}
    begun = [name for name in stored["stages"] if (folder / "stages" / name).exists()]
    diverged, changes = diverged_stages(folder, stored), stored["changed_midway"]
    refused, extended = {}, False
    for key in sorted((before.keys() | now.keys()) - ignored):
        old, new = before.get(key), now.get(key)
        if old == new or HARMLESS.fullmatch(key):
            continue
        stage, _, setting = key.partition(".")
        # Later stages start from this one's end, so it can grow only until the next begins.
        grows = bool(setting == "steps" and old and new and new > old and stage not in begun[:-1])
        extended |= grows
        if not ((grows and may_extend) or (stage in diverged and setting in REMEDIES)):
            refused[key] = f"  {key}: {old!r} there, {new!r} now"
        elif steps := saved_steps(folder / "stages" / stage):
            changes = [*changes, {"key": key, "from": old, "to": new, "at_step": steps[-1]}]
    if refused:
        remedy = _remedy(folder, refused.keys(), wanted, extended and not may_extend)
        raise UserError("\n".join([f"{folder} holds a run with other settings:", *refused.values(), remedy]))
    return wanted | {"changed_midway": changes}


def _remedy(folder: epath.Path, keys: Collection[str], wanted: Record, could_extend: bool) -> str:
    if "init_fingerprint" in keys and wanted["init_from"]:
        return f"That run did not start from the weights that {wanted['init_from']} holds now. Name another --workdir."
    if could_extend:
        return f"To train that run further, add --workdir={folder}. To start afresh, name another --workdir."
    return "Restore them to continue that run, or name another --workdir."


def midway_warnings(record: Record) -> list[str]:
    return [
        f"{change['key']} went from {change['from']} to {change['to']} at step {change['at_step']:,}, "
        "so this config would give other weights from the start."
        for change in record["changed_midway"]
    ]
