"""Train Mask Mixup on glyphs, then score its saliency and its crop ranking against their true masks."""

import argparse

import jax
import numpy as np
from etils import epath
from sklearn.metrics import roc_auc_score

from fsl_jax.arrays import builder
from fsl_jax.augment import crop
from fsl_jax.augment.mixing import block_means
from fsl_jax.data.glyphs import draw_glyph
from fsl_jax.recipe import load_config
from fsl_jax.recipe.experiment import Experiment
from fsl_jax.recipe.run import run
from fsl_jax.sharding import data_mesh
from fsl_jax.tasks.mask_mixup import MaskMixup
from fsl_jax.training.checkpoints import Checkpoints
from fsl_jax.training.step import state_shapes

BATCHES = 40
# Shares of the glyph's ink. A crop with less than the first is background, and one with more than the second is not.
BACKGROUND, GLYPH = 0.25, 0.75


@jax.jit
def inspect(task: MaskMixup, batch: dict, masks: jax.Array, key: jax.Array) -> tuple[jax.Array, ...]:
    """Each support block's ink and whether it is salient, then each crop's share of its query's ink and its doubt."""
    inputs, (support_masks, query_masks) = task.inputs(batch, key), task.setup.episode.split(masks)
    doubts = task.doubts(inputs, task.features(inputs, 1, key))[0]
    whole, boxes = query_masks.repeat(task.crops, 0), inputs["boxes"]
    ink = crop(whole[..., None], boxes, 32).mean((1, 2, 3)) * boxes[:, 2] * boxes[:, 3] / whole.mean((1, 2))
    return block_means(support_masks, task.grid), inputs["foreground"], ink, doubts.ravel()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.glyph_masks", description=__doc__)
    parser.add_argument("--workdir", default="runs/mask_mixup_glyphs")
    folder, config = epath.Path(parser.parse_args().workdir).resolve(), load_config("mask_mixup_glyphs")
    print(run(config, folder)["few_shot"])

    config.train.augment.shift = 0  # So that images and masks stay aligned.
    experiment = Experiment(config, 1)
    stage, split = experiment.stages[0], experiment.train["train"]
    task = stage.task(experiment.encoder, len(split.classes))
    with Checkpoints(folder / "stages" / "train" / "checkpoints") as checkpoints:
        state = checkpoints.restore(state_shapes(task, stage.optimizer.build(stage.plan.steps)), data_mesh())
    task, found = builder(task)(state.params | state.buffers), []
    for step in range(BATCHES):
        positions = stage.sampler(split)(stage.plan.steps + step)
        batch = {"images": split.images[split.rows[positions]], "labels": split.labels[positions]}
        masks = np.array([draw_glyph(row, split.images.shape[1])[1] for row in split.rows[positions]])
        found.append(inspect(task, batch, masks, jax.random.key(step)))
    block_ink, salient, crop_ink, doubts = map(np.concatenate, zip(*found, strict=True))

    inked, clear = block_ink > 0.05, (crop_ink < BACKGROUND) | (crop_ink > GLYPH)
    print(f"Salient blocks on the glyph: {inked[salient].mean():.1%}, where chance is {inked.mean():.1%}")
    print(
        f"Share of the ink in salient blocks: {block_ink[salient].sum() / block_ink.sum():.1%}, of {salient.mean():.1%}"
    )
    background = crop_ink[clear] < BACKGROUND
    auc = roc_auc_score(background, doubts[clear])
    print(f"AUC of doubt, for {background.sum()} background crops against {(~background).sum()} glyph crops: {auc:.3f}")


if __name__ == "__main__":
    main()
