"""A run's folder: who may write to it, and whether a config may continue what it holds."""

import json
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import filelock
import jax
from etils import epath
from jax.experimental import multihost_utils
from ml_collections import ConfigDict

from fsl_jax.errors import UserError, require_format
from fsl_jax.files import digest, read_json, write_json
from fsl_jax.recipe.loading import flatten

FORMAT_VERSION = 2
# These change neither the batches nor the weights. The data is compared by fingerprint, wherever it lies.
HARMLESS = re.compile(
    r"data\.(path|placement)|[^.]+\.(log_every|checkpoint_every|remat|profile_steps)|probe\..*"
    r"|eval\.(episodes|images_per_class|distortion|imbalance|heads|every_stage)"
)


def as_json(config: ConfigDict) -> dict[str, Any]:
    return json.loads(json.dumps({key: value for key, value in config.to_dict().items() if key != "sweep"}))


def default_workdir(name: str, shipped: ConfigDict, config: ConfigDict) -> epath.Path:
    """`runs/NAME`, with a suffix when the command's own settings make it another experiment."""
    before = flatten(as_json(shipped))
    changes = sorted(
        (key, value)
        for key, value in flatten(as_json(config)).items()
        if value != before.get(key) and (key == "data.path" or not (HARMLESS.fullmatch(key) or key.endswith(".steps")))
    )
    return epath.Path("runs", f"{name}-{digest(changes)[:6]}" if changes else name)


def wait_for_all_hosts(name: str) -> None:
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices(name)


@contextmanager
def claimed(folder: epath.Path, config: ConfigDict, data_fingerprint: str) -> Iterator[bool]:
    """Hold the folder for this run and record its config. Yields whether that config was there already."""
    record = {"format_version": FORMAT_VERSION, **as_json(config), "data_fingerprint": data_fingerprint}
    path = folder / "config.json"
    with ExitStack() as stack:
        # A bucket has no locks. A local lock is the kernel's, so it ends with its process, however that ends.
        if jax.process_index() == 0 and "://" not in str(folder):
            if (
                not path.exists()
                and folder.exists()
                and any(not entry.name.startswith(".") for entry in folder.iterdir())
            ):
                raise UserError(f"{folder} holds other files and is not a run. Name a new or empty --workdir.")
            try:
                stack.enter_context(filelock.FileLock(folder / ".lock", timeout=0))
            except filelock.Timeout:
                raise UserError(f"Another run is using {folder}. Wait for it, or name another --workdir.") from None
        stored = _migrated(read_json(path)) if path.exists() else None
        if stored is not None:
            _require_compatible(folder, stored, record)
        wait_for_all_hosts("config read")
        if jax.process_index() == 0 and stored != record:
            # Results are put aside before the config that they belong to is replaced.
            if (results := folder / "results.json").exists():
                results.replace(folder / f"results-{len(list(folder.glob('results-*.json'))) + 1}.json")
            write_json(path, record)
        yield stored == record


def _migrated(stored: dict[str, Any]) -> dict[str, Any]:
    """Version 1 lacks two of Mask Mixup's options. Its runs had uniform ratios and full-size crops."""
    if stored.get("format_version") != 1:
        return stored
    stages = {
        name: section | {"method": section["method"] | {"blending": 1.0, "crop_size": 0}}
        for name, section in stored.items()
        if isinstance(section, dict) and section.get("task") == "mask_mixup"
    }
    return stored | stages | {"format_version": 2}


def _require_compatible(folder: epath.Path, stored: dict[str, Any], record: dict[str, Any]) -> None:
    if "stages" not in stored:
        raise UserError(f"{folder} holds a config.json that is not a run's. Name a new or empty --workdir.")
    require_format(stored.get("format_version"), FORMAT_VERSION, folder)
    before, now = flatten(stored), flatten(record)
    begun = [name for name in stored["stages"] if (folder / "stages" / name).exists()]
    differences = []
    for key in sorted(before.keys() | now.keys()):
        old, new = before.get(key), now.get(key)
        stage, _, setting = key.partition(".")
        # Later stages start from this one's end, so it can grow only until the next begins.
        may_grow = setting == "steps" and old and new and new > old and stage not in begun[:-1]
        if old != new and not (may_grow or HARMLESS.fullmatch(key)):
            differences.append(f"  {key}: {old!r} there, {new!r} now")
    if differences:
        raise UserError(
            f"{folder} holds a run with other settings:\n" + "\n".join(differences) + "\n"
            "Restore them to continue that run, or name another --workdir."
        )
