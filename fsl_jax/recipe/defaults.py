"""Every config key with its default. A config file starts from `recipe` and changes what it needs to."""

import dataclasses
from typing import Any

from ml_collections import ConfigDict

from fsl_jax import plugins
from fsl_jax.augment import Policy
from fsl_jax.data.samplers import EpisodeShape
from fsl_jax.fewshot.evaluation import Protocol
from fsl_jax.tasks import TASKS
from fsl_jax.training.optimizers import Optimizer


def _section(values: dict[str, Any]) -> ConfigDict:
    # Types are checked when a value is parsed, where the message can be clearer and a chance may become a pair.
    return ConfigDict(values, type_safe=False)


def stage(task: str, *, steps: int, batch_size: int, **changes: Any) -> ConfigDict:
    """One stage of training. `batch_size` is global, and counts episodes for an episodic task and images otherwise.

    `changes` sets other keys. A dictionary, such as `optimizer=dict(name="sgd")`, updates that section.
    """
    kind = plugins.find(TASKS, task, "task")
    config = _section(
        dict(
            task=task,
            steps=steps,
            batch_size=batch_size,
            log_every=50,
            checkpoint_every=500,
            validate_every=500,
            keep="best",  # The weights passed on: "best" on the validation classes, or "last".
            portion=(0.0, 1.0),  # The slice of each training class that is used.
            view_size=0,  # The side of the training views, where it is not the model's.
            frozen=(),  # Parts of the backbone that are not trained, such as "stages.0".
            query_depths=(),
            support_depths=(),
            remat=False,
            micro_batches=1,
            profile_steps=0,
            method=_section(kind.__init__.__kwdefaults__ or {}),
            optimizer=_section(dataclasses.asdict(Optimizer())),
            augment=_section(dataclasses.asdict(Policy())),
            **({"episode": _section(dataclasses.asdict(EpisodeShape()))} if kind.episodic else {}),
        )
    ).lock()
    config.update(changes)
    return config


def with_task(other: ConfigDict, task: str, **method: Any) -> ConfigDict:
    """A stage like `other`, but with another task, and that task's own options."""
    settings = other.to_dict() | {"task": task, "method": method}
    if not plugins.find(TASKS, task, "task").episodic:
        settings.pop("episode", None)
    return stage(**settings)


def recipe(**stages: ConfigDict) -> ConfigDict:
    """A config that runs the stages in the order given, then tests. Call the stage of a one-stage config `train`."""
    config = _section(
        dict(
            seed=0,
            init_from="",
            precision="auto",
            stages=tuple(stages),
            # With `init_from`, the backbone is that model's, and an image size of 0 means its own.
            model=_section(dict(backbone="conv4", image_size=0, options=_section({}))),
            data=_section(
                dict(
                    name="glyphs",
                    path="",
                    boxes=False,
                    resplit=False,
                    numbering="auto",
                    labels="auto",
                    framing="auto",
                    split_seed=0,
                    fold=-1,
                    folds=5,
                    placement="auto",
                )
            ),
            validation=_section(dict(episodes=1000, images_per_class=200)),
            eval=_section(dataclasses.asdict(Protocol()) | dict(every_stage=True)),
            # Linear-probe and kNN accuracy on the training classes, from a labelled slice to a held-out one.
            probe=_section(dict(enabled=False, labelled=(0.4, 0.5), held_out=(0.9, 1.0), images=1000)),
            # Pairs of a label and changed keys, each run once for every entry of `repeats`.
            sweep=_section(dict(rows=(), repeats=({},))),
            **stages,
        )
    ).lock()
    config.model.options.unlock()  # They are the backbone's own, and are checked when it is built.
    return config
