"""Train Mask Mixup on glyphs, then score its saliency and its crop ranking against their true masks."""

import argparse

import jax
import numpy as np
from etils import epath
from sklearn.metrics import roc_auc_score

from fsl_jax.augment import crop
from fsl_jax.augment.mixing import block_means
from fsl_jax.data.glyphs import draw_glyph
from fsl_jax.recipe import recipe, stage
from fsl_jax.recipe.experiment import Experiment
from fsl_jax.recipe.run import run
from fsl_jax.sharding import data_mesh
from fsl_jax.solvers import crop_doubts
from fsl_jax.tasks.mask_mixup import MaskMixup
from fsl_jax.training.loop import restored

# The method's own defaults, on a grid that suits 32 px.
TRAIN = stage(
    "mask_mixup",
    steps=600,
    batch_size=1,
    keep="last",
    episode=dict(way=16, shot=2, queries=1),
    method=dict(grid=8, masked_blocks=16),
    optimizer=dict(name="muon", learning_rate=0.02, weight_decay=0.05, warmup=0.03),
    augment=dict(shift=2),
)
BATCHES = 200
# Shares of the glyph's ink. A crop with less than the first is background, and one with more than the second is not.
BACKGROUND, GLYPH = 0.25, 0.75


@jax.jit
def inspect(task: MaskMixup, batch: dict, masks: jax.Array, key: jax.Array) -> tuple[jax.Array, ...]:
    """Each support block's ink and whether it is salient, then each crop's share of its query's ink and its doubt."""
    inputs, (support_masks, query_masks) = task.inputs(batch, key), task.setup.episode.split(masks)
    doubts = task.for_each_episode(crop_doubts, inputs, task.features(inputs.groups(), key))[0]
    assert inputs.crops and inputs.salience
    whole, boxes = query_masks.repeat(task.crops, 0), inputs.crops.boxes
    ink = crop(whole[..., None], boxes, 32).mean((1, 2, 3)) * boxes[:, 2] * boxes[:, 3] / whole.mean((1, 2))
    return block_means(support_masks, task.grid), inputs.salience.foreground, ink, doubts.ravel()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.glyph_masks", description=__doc__)
    parser.add_argument("--workdir", default="runs/mask_mixup_glyphs")
    folder = epath.Path(parser.parse_args().workdir).resolve()
    config = recipe(train=TRAIN)
    config.model.update(backbone="conv4", image_size=32, options=dict(widths=(32, 32, 64, 64)))
    config.eval.update(episodes=2000, every_stage=False)
    print(run(config, folder)["few_shot"])

    config.train.augment.shift = 0  # So that images and masks stay aligned.
    experiment = Experiment(config, 1)
    built, split = experiment.stages[0], experiment.train["train"]
    task = built.task(experiment.start.encoder, len(split.classes))
    task, found = restored(task, built.optimizer, built.plan.steps, data_mesh(), folder / "stages" / "train"), []
    for step in range(BATCHES):
        positions = built.sampler(split)(built.plan.steps + step)
        batch = {"images": split.images[split.rows[positions]], "labels": split.labels[positions]}
        masks = np.array([draw_glyph(row, split.images.shape[1])[1] for row in split.rows[positions]])
        found.append(inspect(task, batch, masks, jax.random.key(step)))
    block_ink, salient, crop_ink, doubts = map(np.concatenate, zip(*found, strict=True))

    inked, background, glyph = block_ink > 0.05, crop_ink < BACKGROUND, crop_ink > GLYPH
    print(f"Salient blocks on the glyph: {inked[salient].mean():.1%}, where chance is {inked.mean():.1%}")
    print(
        f"Ink in salient blocks: {block_ink[salient].sum() / block_ink.sum():.1%}, on {salient.mean():.1%} of the area"
    )
    pooled = roc_auc_score(background[background | glyph], doubts[background | glyph])
    print(f"AUC of doubt over all {background.sum():,} background and {glyph.sum():,} glyph crops: {pooled:.3f}")
    background, glyph, doubts = (
        values.reshape(-1, config.train.method.crops) for values in (background, glyph, doubts)
    )
    ordered = (doubts[:, :, None] > doubts[:, None])[background[:, :, None] & glyph[:, None]]
    print(f"AUC within a query, which is what the ranking uses, over {len(ordered):,} pairs: {ordered.mean():.3f}")


if __name__ == "__main__":
    main()
