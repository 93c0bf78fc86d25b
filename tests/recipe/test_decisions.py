"""Which weights a stage keeps, and which config may continue a run."""

import pytest
from etils import epath

from fsl_jax.errors import UserError
from fsl_jax.models.encoder_file import read_model
from fsl_jax.recipe import load_config, recipe, stage
from fsl_jax.recipe.loading import flatten
from fsl_jax.recipe.run_record import continued, new_record
from fsl_jax.recipe.selection import Selector
from fsl_jax.recipe.stages import Stage
from tests.support import new_encoder

FREE_TO_CHANGE = {
    *("init_from", "changed_midway"),
    *(f"data.{key}" for key in ("path", "placement", "numbering", "labels", "framing")),
    *(f"train.{key}" for key in ("log_every", "checkpoint_every", "remat", "profile_steps")),
    *(f"probe.{key}" for key in ("enabled", "labelled", "held_out", "images")),
    *(f"eval.{key}" for key in ("episodes", "images_per_class", "distortion", "imbalance", "heads", "every_stage")),
}


@pytest.mark.parametrize(("keep", "kept"), [("best", 2), ("last", 4)])
def test_the_first_best_after_the_start_is_kept_across_restarts(keep, kept, tmp_path, monkeypatch):
    built = Stage(recipe(train=stage("distil", steps=4, batch_size=1, keep=keep, support_depths=(2,))), "train")
    task = built.task(new_encoder("convnext", 8, depths=(1,), widths=(4,)), 0)
    for step, accuracy in enumerate([90, 40, 60, 60, 50]):
        monkeypatch.setattr(Selector, "_measure", lambda *_, accuracy=accuracy: {"val_accuracy": accuracy})
        Selector(built, None, "some split", epath.Path(tmp_path), "prototype")(task, step)
    stored = read_model(tmp_path / "encoder.safetensors")
    assert (stored.notes["step"], stored.head) == (kept, "prototype")


def test_every_setting_that_could_change_the_weights_is_compared(tmp_path):
    config, accepted = load_config("mask_mixup_mini"), set()
    for key in flatten(new_record(config, "data", "weights")):
        stored = section = new_record(config, "data", "weights")
        *path, last = key.split(".")
        for name in path:
            section = section[name]
        section[last] = 10**9 if last == "steps" else ["other"] * (not section[last])
        try:
            continued(epath.Path(tmp_path), stored, new_record(config, "data", "weights"), may_extend=True)
            accepted.add(key)
        except UserError as error:
            assert f"  {key}: " in str(error)
    assert accepted == FREE_TO_CHANGE
