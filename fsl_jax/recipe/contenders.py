"""The models of a comparison: fsl_jax's own, perhaps with the run that made them, functions, and stored features."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from fsl_jax.data.dataset import OWN
from fsl_jax.fewshot.embedding import embed_split
from fsl_jax.fewshot.evaluation import Embed
from fsl_jax.fewshot.outside import embed_by_function, look_up_features
from fsl_jax.fewshot.record import Subject
from fsl_jax.files import folder_path
from fsl_jax.models.description import Provenance
from fsl_jax.models.encoder import Encoder, Model
from fsl_jax.models.storage import open_model
from fsl_jax.report.finished_runs import FinishedRun, finished_run


class Contender(NamedTuple):
    name: str
    subject: Subject
    embed: Embed
    head: str = "cosine"
    run: FinishedRun | None = None
    features: Any = None

    def may_have_run_on(self, name: str, path: str) -> bool:
        """By the names alone. The data's fingerprint settles it."""
        if self.run is None or self.run.config["data"]["name"] != name:
            return False
        return name != OWN or self.run.results["data"]["name"] == f"own data ({Path(path).expanduser().resolve().name})"


def titled(things: Any) -> dict[str, Any]:
    """One thing, a list, or a dictionary by title, as that dictionary."""
    if isinstance(things, Mapping):
        return dict(things)
    found: dict[str, Any] = {}
    for thing in things if isinstance(things, list | tuple) else [things]:
        if isinstance(thing, str | os.PathLike):
            found[os.fspath(thing)] = thing
            continue
        title = "features" if hasattr(thing, "shape") else getattr(thing, "__name__", type(thing).__name__)
        found[f"{title} {len(found) + 1}" if title in found else title] = thing
    return found


def contender(name: str, model: Any, image_size: int | None, precision: str | None, pretrained_on: str) -> Contender:
    run, outside = None, Provenance((pretrained_on,), saw_imagenet="ImageNet" in pretrained_on)
    if isinstance(model, str | os.PathLike):
        run = finished_run(folder_path(model))
        opened = open_model(
            model, image_size=image_size, precision=precision or (run.config["precision"] if run else "auto")
        )
    elif isinstance(model, Encoder):
        opened = Model(model.replace(preprocessing=model.preprocessing.at_size(image_size), precision=precision))
    elif callable(model):
        return Contender(
            name, Subject("an outside function", image_size, outside), partial(embed_by_function, model, image_size)
        )
    else:
        return Contender(name, Subject("an outside model", None, outside), look_up_features, features=model)
    subject = Subject.of(opened.encoder, run.config["seed"] if run else None)
    return Contender(name, subject, partial(embed_split, opened.encoder, cached=True), opened.head, run)
