"""A run's folder: where it is by default, who may write to it, and what a changed config outdates in it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import filelock
import jax
from etils import epath
from ml_collections import ConfigDict

from fsl_jax.console import note
from fsl_jax.errors import UserError
from fsl_jax.files import digest, is_remote, read_json, write_json
from fsl_jax.hosts import wait_for_all_hosts
from fsl_jax.models.encoder_file import ENCODER_FILE, read_model
from fsl_jax.recipe.loading import flatten
from fsl_jax.recipe.run_record import HARMLESS, as_json, continued, diverged_stages, read_record
from fsl_jax.run_format import Record


def default_workdir(name: str, shipped: ConfigDict, config: ConfigDict) -> epath.Path:
    """`runs/NAME`, with a suffix when the command's own settings make it another experiment."""
    before = flatten(as_json(shipped))
    changes = {
        key: value
        for key, value in flatten(as_json(config)).items()
        if value != before.get(key) and (key == "data.path" or not HARMLESS.fullmatch(key))
    }

    def named_for(changes: dict[str, Any]) -> epath.Path:
        return epath.Path("runs", f"{name}-{digest(sorted(changes.items()))[:6]}" if changes else name)

    # A run of exactly these steps may lie in the folder without them: one extended there, or of format version 2.
    steps = {key: value for key, value in changes.items() if key.endswith(".steps")}
    own, shared = named_for(changes), named_for({key: changes[key] for key in changes.keys() - steps.keys()})
    held = (flatten(read_json(path)) for pattern in ("config.json", "*/config.json") for path in shared.glob(pattern))
    return shared if not own.exists() and any(steps.items() <= record.items() for record in held) else own


@contextmanager
def claimed(folder: epath.Path, wanted: Record, *, may_extend: bool) -> Iterator[Record]:
    """Hold the folder for this run, and yield its record. A `results.json` that is still there belongs to that."""
    with ExitStack() as stack:
        if jax.process_index() == 0:
            _require_run_or_empty(folder)
        # A bucket has no locks. A local lock is the kernel's, so it ends with its process, however that ends.
        if jax.process_index() == 0 and not is_remote(folder):
            stack.enter_context(_locked(folder))
        stored = read_record(folder)
        record = continued(folder, stored, wanted, may_extend=may_extend) if stored else wanted
        wait_for_all_hosts("config read")
        if jax.process_index() == 0:
            if stored:
                _put_aside_outdated(folder, stored, record)
            if stored != record:
                write_json(folder / "config.json", record)
        wait_for_all_hosts("config written")
        yield record


def _require_run_or_empty(folder: epath.Path) -> None:
    is_run = (folder / "config.json").exists()
    if not is_run and folder.exists() and any(not entry.name.startswith(".") for entry in folder.iterdir()):
        raise UserError(f"{folder} holds other files and is not a run. Name a new or empty --workdir.")


@contextmanager
def _locked(folder: epath.Path) -> Iterator[None]:
    try:
        held = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(f"Another run is using {folder}. Wait for it, or name another --workdir.") from None
    with held:
        yield


def _put_aside_outdated(folder: epath.Path, stored: Record, record: Record) -> None:
    """Before the config is replaced, so that nothing made under the old one can pass for the new one's."""
    if stored["init_fingerprint"] is None:
        note(f"This run did not record the content of {stored['init_from']}. It is taken to be unchanged.")
        stored = stored | {"init_fingerprint": record["init_fingerprint"]}
    stages = {name: folder / "stages" / name for name in stored["stages"]}
    summaries = [path for stage in stages.values() if (path := stage / "summary.json").exists()]
    lacks_probes = record["probe"]["enabled"] and any("probes" not in read_json(path) for path in summaries)
    if stored != record or lacks_probes:
        retrained = any(stored[name]["steps"] != record[name]["steps"] for name in stages)
        _put_aside(folder, ["results.json", "report.html", *([ENCODER_FILE] if retrained else [])])
    if stored["probe"] != record["probe"]:
        for path in summaries:
            write_json(path, {key: value for key, value in read_json(path).items() if key != "probes"})
    for name, health in diverged_stages(folder, stored).items():
        kept = stages[name] / ENCODER_FILE
        if kept.exists() and read_model(kept).notes["step"] > health.good_step:
            _put_aside(stages[name], [ENCODER_FILE])


def _put_aside(folder: epath.Path, names: list[str]) -> None:
    """Rename those that exist to NAME-N, with one N that is above every earlier one."""
    numbers = (path.stem.rpartition("-")[2] for path in folder.glob("*-*.*"))
    number = 1 + max(map(int, filter(str.isdecimal, numbers)), default=0)
    for name in names:
        if (path := folder / name).exists():
            path.replace(folder / f"{path.stem}-{number}{path.suffix}")
