"""Finding a config file, and changing its keys as the command line asks."""

import ast
import copy
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from fsl_jax.errors import UserError, suggestion
from fsl_jax.recipe.defaults import with_task

# A backbone's options are its constructor's, and are checked against that.
OPEN_SECTION = "model.options."


def shipped_configs() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    # A wheel holds them inside the package, and a checkout beside it.
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def load_config(name: str | Path) -> ConfigDict:
    """The result of `get_config()` in a Python file, given by its path or by a shipped config's name."""
    path, shipped = Path(name).expanduser(), shipped_configs()
    if not path.is_file():
        if path.parent not in (Path(), Path("configs")) or path.stem not in shipped:
            raise UserError(f"There is no config {name}. {suggestion(path.stem, shipped)}")
        path = shipped[path.stem]
    try:
        return runpy.run_path(str(path))["get_config"]()
    except (AttributeError, KeyError, NameError, SyntaxError) as error:
        raise UserError(f"{path} must be Python with a get_config() that sets known keys, but: {error}") from None


def flatten(config: Mapping[str, Any] | ConfigDict, prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in config.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping | ConfigDict) else {prefix + key: value}
    return flat


def changed(config: ConfigDict, changes: Mapping[str, Any]) -> ConfigDict:
    """A copy with dotted keys set. Text, as from the command line, is parsed to the type that its key has."""
    config = copy.deepcopy(config)
    # Another task or backbone has other options, so those changes come first and clear the old ones.
    for key, value in sorted(changes.items(), key=lambda change: not change[0].endswith((".task", ".backbone"))):
        known = flatten(config)
        *sections, last = key.split(".")
        is_section = isinstance(value, ConfigDict) and key in config
        if key not in known and not is_section and not key.startswith(OPEN_SECTION):
            namesakes = [
                other for other in known if other.endswith(f".{last}") and sections and sections[0] not in config
            ]
            advice = f"Did you mean {' or '.join(map(repr, namesakes))}?" if namesakes else suggestion(key, known)
            raise UserError(f"There is no config key '{key}'. {advice}")
        if last == "task" and value != known[key]:
            config[sections[0]] = with_task(config[sections[0]], value)
        if key == "model.backbone" and value != known[key]:
            config.model.options = ConfigDict(type_safe=False)
        section = config[".".join(sections)] if sections else config
        with section.unlocked():
            section[last] = _parse(key, value, known.get(key)) if isinstance(value, str) else copy.deepcopy(value)
    return config


def _parse(key: str, text: str, current: Any) -> Any:
    if isinstance(current, str):
        return text
    try:
        value = ast.literal_eval({"true": "True", "false": "False"}.get(text.lower(), text or "()"))
    except (ValueError, SyntaxError):
        value = tuple(word.strip() for word in text.strip("()[]").split(",") if word.strip())
        if any(not isinstance(item, str) for item in (current if isinstance(current, tuple) else [current])):
            value = text
    value = tuple(value) if isinstance(value, list) else value
    if ".augment." in key and isinstance(current, float | tuple) and isinstance(value, int | float | tuple):
        return value  # A chance may be one number or one for each view.
    if isinstance(current, tuple) and isinstance(value, int | float):
        value = (value,)
    if type(current) is float and type(value) is int:
        value = float(value)
    if type(current) is int and type(value) is float and value.is_integer():
        value = int(value)
    if current is not None and type(value) is not type(current):
        raise UserError(f"{key} needs a value like {current!r}, not '{text}'.")
    return value
