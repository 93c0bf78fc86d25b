"""Every study, end to end at a small size."""

import json

import pytest

from fsl_jax.recipe import load_config, run
from fsl_jax.recipe.stages import Stage
from tests.support import flags, write_timm_folder

EPISODES = dict(
    episodes__steps=1,
    episodes__batch_size=1,
    episodes__episode__way=2,
    episodes__episode__shot=1,
    episodes__episode__queries=1,
)
PRETRAIN = dict(
    pretrain__steps=1,
    pretrain__batch_size=4,
    pretrain__method__projector=(4, 4),
    pretrain__augment__rotate=0,
    pretrain__augment__noise=0,
)
MASK_MIXUP = dict(
    model__backbone="conv4",
    model__options__widths=(4,),
    model__image_size=12,
    train__steps=1,
    train__batch_size=1,
    train__episode__way=2,
    train__episode__queries=1,
)
STUDIES = {
    "ssl_methods": (
        5,
        dict(
            model__options__depths=(1,),
            model__options__widths=(4,),
            fine_tune__steps=1,
            fine_tune__batch_size=4,
            **PRETRAIN,
        ),
    ),
    "depths": (5, EPISODES),
    "cross_validation": (
        5,
        EPISODES | dict(eval__way=2, data__folds=2, sweep__repeats="{'data.fold': 0}, {'data.fold': 1}"),
    ),
    "towers": (3, EPISODES | PRETRAIN),
    "robustness": (8, {}),
    "mask_mixup_parts": (6, MASK_MIXUP),
    "mask_mixup_grid": (2, MASK_MIXUP),
    "mask_mixup_crops": (2, MASK_MIXUP),
}


def shrunk(name, rows):
    """The study's own config, with one-stage towers about a ninth as deep, and the first of its rows."""
    config = load_config(f"study_{name}")

    def shallow(key, value):
        return (max(1, (value[2] + value[0]) // 14),) if key.endswith("_depths") and value else value

    config.sweep.rows = [
        (label, {key: shallow(key, value) for key, value in row.items()}) for label, row in config.sweep.rows[:rows]
    ]
    if "episodes" in config:
        config.episodes.support_depths = (2,)
    return config


@pytest.mark.parametrize("name", STUDIES)
def test_a_study_ends_in_its_table_and_resumes(name, folders, cli, tmp_path, monkeypatch):
    rows, changes = STUDIES[name]
    config = shrunk(name, rows)
    monkeypatch.setattr("fsl_jax.recipe.training.load_config", lambda _: config)
    # The rows' pages and pictures would take most of the time, and have their own tests.
    monkeypatch.setattr(run, "report_page", lambda *_: b"")
    monkeypatch.setattr(Stage, "pictures", lambda *_: {})
    if config.init_from:
        write_timm_folder(tmp_path)
        changes = changes | {"init_from": tmp_path}
    sizes = dict(
        model__image_size=8,
        data__name="folder",
        data__path=folders,
        eval__episodes=20,
        validation__episodes=20,
        eval__shots=1,
    )
    command = "train", f"--config=study_{name}", "--workdir", tmp_path / "study", *flags(**sizes | changes)
    table = cli(*command)
    study = json.loads((tmp_path / "study" / "study.json").read_text())
    assert len(study["rows"]) == rows and all(label in table for label, _ in config.sweep.rows)
    assert all("gain_ci95" in row["few_shot"][0] for row in study["rows"][1:])
    if name == "ssl_methods":
        assert all(title in table for title in ("fine-tuned", "linear probe", "kNN"))
    if name == "robustness":
        accuracy = {row["name"]: row["few_shot"][0]["accuracy"] for row in study["rows"]}
        assert accuracy["grey"] < accuracy["none"] - 10
    monkeypatch.setattr(run, "_train_and_test", None)
    assert cli(*command) == table
