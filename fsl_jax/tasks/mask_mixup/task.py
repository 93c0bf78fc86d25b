"""The paper's Algorithm 1: from a batch of episodes to the mixed supports and crops, their features, and the loss."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray
from scipy.special import betaincinv

from fsl_jax.arrays import builder, named_arrays
from fsl_jax.augment import crop, mixing, random_boxes
from fsl_jax.augment.geometry import to_unit_range
from fsl_jax.data.feed import Batch
from fsl_jax.errors import UserError, look_up
from fsl_jax.losses import episodic_info_nce
from fsl_jax.models.encoder import Encoder
from fsl_jax.solvers import crop_doubts, kept_crops
from fsl_jax.tasks.base import Metrics, Setup, require_same_features
from fsl_jax.tasks.mask_mixup.inputs import Crops, Fused, Groups, Inputs, Mixed, Salience
from fsl_jax.tasks.mask_mixup.pictures import crop_rows, support_rows
from fsl_jax.tasks.supervised import Supervised, cross_entropy

RATIO_QUANTILES = 4096
# The paper's, and the two that it is meant to improve on.
FUSIONS = {"saliency": "Saliency Fuse", "mixup": "Mixup", "cutmix": "CutMix"}


class MaskMixup(Supervised):
    episodic = True

    def __init__(
        self,
        encoder: Encoder,
        setup: Setup,
        *,
        m_mix: bool = True,
        saliency_fuse: bool = True,
        crop_selection: bool = True,
        grid: int = 10,
        masked_blocks: int = 25,
        foreground_share: float = 0.4,
        blending: float = 1.0,
        crops: int = 6,
        crop_area: tuple[float, float] = (0.2, 0.7),
        crop_size: int = 0,
        drop_best: int = 1,
        drop_worst: int = 1,
        ridge: float = 1.0,
        scale: float = 7.0,
        contrastive_weight: float = 0.5,
        fusion: str = "saliency",
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(encoder, setup, rngs=rngs)
        if not (1 <= grid <= self.view_size and 0 <= masked_blocks <= grid * grid):
            raise UserError("method.grid can be at most the image size, and method.masked_blocks at most its square.")
        if min(drop_best, drop_worst) < 0 or crops <= drop_best + drop_worst:
            raise UserError(f"Dropping {drop_best} and {drop_worst} of {crops} crops leaves none. Raise method.crops.")
        if not (blending > 0 and ridge > 0 and 0 <= foreground_share <= 1 and 0 < crop_area[0] <= crop_area[-1] <= 1):
            raise UserError(
                "method.blending and method.ridge must be positive, method.foreground_share from 0 to 1, "
                "and method.crop_area two rising shares."
            )
        if crop_size:
            require_same_features(encoder, crop_size, "method.crop_size")
        look_up(FUSIONS, fusion, "method.fusion")
        self.m_mix, self.saliency_fuse, self.crop_selection = m_mix, saliency_fuse, crop_selection
        self.grid, self.masked_blocks, self.salient_count = grid, masked_blocks, round(foreground_share * grid * grid)
        self.crops, self.crop_area, self.dropped, self.ridge = crops, crop_area, (drop_best, drop_worst), ridge
        self.crop_size = crop_size or self.view_size
        self.blending, self.fusion = blending, fusion
        self.scale, self.contrastive_weight = scale, contrastive_weight

    @staticmethod
    def own_crops(options: Mapping[str, Any], image_size: int) -> tuple[int, float]:
        return options["crop_size"] or image_size, options["crop_area"][0]

    def saliency(self, pixels: Array, labels: Array) -> tuple[Float[Array, "b h w"], Float[Array, "b d"]]:
        """How much the classifier's loss responds to each pixel, and the features that the pass gives on the way."""
        frozen = builder(self)(jax.lax.stop_gradient(named_arrays(self)))

        # In evaluation mode, so that images stay independent and batch statistics untouched.
        def loss(pixels: Array) -> tuple[Array, Array]:
            features = frozen.encoder(pixels)
            return cross_entropy(frozen.classifier(features), labels)[0] * len(labels), features

        gradient, features = jax.grad(loss, has_aux=True)(pixels)
        return jnp.sqrt(jnp.square(gradient).mean(-1)), features

    def inputs(self, batch: Batch, key: PRNGKeyArray) -> Inputs:
        shape = self.setup.episode
        view_key, crop_key, mix_key, fuse_key = jax.random.split(key, 4)
        stored_support, stored_queries = shape.split(batch["images"])
        labels, _ = shape.split(batch["labels"])
        support, queries = shape.split(self.views(view_key, batch["images"]))
        crops = self._crop(crop_key, stored_queries) if self.crop_selection else None
        needs_salience = self.m_mix or (self.saliency_fuse and self.fusion == "saliency")
        salience = self._salience(support, labels) if needs_salience else None
        mixed = None
        if salience and self.m_mix:
            mixed = self._mix(mix_key, support, salience.foreground, stored_support, labels)
        fused = self._fuse(fuse_key, support, salience, labels) if self.saliency_fuse else None
        return Inputs(support, queries, salience, mixed, fused, crops)

    def _crop(self, key: PRNGKeyArray, stored: Array) -> Crops:
        """From the stored images, which may have more pixels than the network's input."""
        boxes = random_boxes(key, len(stored) * self.crops, self.crop_area)
        return Crops(crop(jnp.repeat(to_unit_range(stored), self.crops, axis=0), boxes, self.crop_size), boxes)

    def _salience(self, pixels: Array, labels: Array) -> Salience:
        heat, features = self.saliency(pixels, labels)
        return Salience(heat, mixing.salient_blocks(heat, self.grid, self.salient_count), features)

    def _ratios(self, key: PRNGKeyArray, count: int) -> Float[Array, " count"]:
        """Beta-distributed, with the larger share going to the first of each pair, so that every support leads one."""
        # From a table of the law's upper half, because `jax.random.beta` loops until it has a sample.
        levels = 0.5 + (np.arange(RATIO_QUANTILES) + 0.5) / (2 * RATIO_QUANTILES)
        return jax.random.choice(key, betaincinv(self.blending, self.blending, levels).astype(np.float32), (count,))

    def _mix(self, key: PRNGKeyArray, support: Array, foreground: Array, stored: Array, labels: Array) -> Mixed:
        """Each support with the next of its class, or at one shot with a second view of itself."""
        shot = self.setup.episode.shot
        mask_key, ratio_key, view_key, partner_key = jax.random.split(key, 4)
        mask = mixing.semi_random_mask(mask_key, foreground, self.masked_blocks)

        def next_of_class(rows: Array) -> Array:
            return jnp.roll(rows.reshape(-1, shot, *rows.shape[1:]), -1, axis=1).reshape(rows.shape)

        if shot > 1:
            partner, partner_foreground, partner_mask = map(next_of_class, (support, foreground, mask))
        else:
            partner = self.views(view_key, stored)
            partner_foreground = self._salience(partner, labels).foreground
            partner_mask = mixing.semi_random_mask(partner_key, partner_foreground, self.masked_blocks)
        ratio, fill = self._ratios(ratio_key, len(support)), jnp.array(self.encoder.preprocessing.mean)
        images = mixing.mask_mix(
            (support, partner), (foreground, partner_foreground), (mask, partner_mask), ratio, fill
        )
        return Mixed(images, mask)

    def _fuse(self, key: PRNGKeyArray, support: Array, salience: Salience | None, labels: Array) -> Fused:
        """Each support with a random one of its episode."""
        order_key, ratio_key = jax.random.split(key)
        count = self.setup.episode.way * self.setup.episode.shot
        places = np.tile(np.arange(count), (len(support) // count, 1))
        order = jax.random.permutation(order_key, places, axis=1, independent=True)

        def partners(rows: Array) -> Array:
            # Indexed within its episode, so that nothing leaves the episode's device.
            by_episode = rows.reshape(-1, count, *rows.shape[1:])
            return jax.vmap(lambda episode, order: episode[order])(by_episode, order).reshape(rows.shape)

        pairs, ratio = (support, partners(support)), self._ratios(ratio_key, len(support))
        if self.fusion == "mixup":
            images, share = mixing.blend(pairs, ratio[:, None, None, None])
        elif self.fusion == "cutmix":
            images, share = mixing.cutmix(jax.random.fold_in(ratio_key, 1), pairs, ratio)
        else:
            assert salience
            images, share = mixing.saliency_fuse(pairs, (salience.foreground, partners(salience.foreground)), ratio)
        targets = jax.nn.one_hot(labels, self.setup.classes)
        return Fused(images, share[:, None] * targets + (1 - share[:, None]) * partners(targets))

    def features(self, images: Groups, key: PRNGKeyArray) -> Groups:
        """Groups of one size in one pass, so that batch norm sees them together and every device takes a share."""
        episodes = len(images.queries) // len(self.setup.episode.query_labels)
        if self.crop_size == self.view_size or images.crops is None:
            return self._encode_together(images, episodes, key)
        whole = self._encode_together(images._replace(crops=None), episodes, key)
        # Through a copy, so that the statistics kept for evaluation are those of whole images.
        copy = builder(self.encoder)(named_arrays(self.encoder))
        crops = self.encode(images.crops, jax.random.fold_in(key, 1), encoder=copy)
        return whole._replace(crops=crops.reshape(episodes, -1, crops.shape[-1]))

    def _encode_together(self, images: Groups, episodes: int, key: PRNGKeyArray) -> Groups:
        present, structure = jax.tree.flatten(images)
        by_episode = [group.reshape(episodes, -1, *group.shape[1:]) for group in present]
        pixels = jnp.concatenate(by_episode, 1)
        features = self.encode(pixels.reshape(-1, *pixels.shape[2:]), key).reshape(*pixels.shape[:2], -1)
        ends = np.cumsum([group.shape[1] for group in by_episode])
        return jax.tree.unflatten(structure, jnp.split(features, ends[:-1], axis=1))

    def for_each_episode(self, rank: Callable, inputs: Inputs, features: Groups) -> Any:
        """Map `crop_doubts`, or a function with its arguments, over the episodes."""
        shape, support, crops = self.setup.episode, features.support, features.crops
        if support is None and inputs.salience:  # With both mixes on, only that pass has seen the unmixed supports.
            support = inputs.salience.features
        assert support is not None and crops is not None
        episodes, _, width = crops.shape
        rank_one = partial(rank, way=shape.way, ridge=self.ridge)
        return jax.vmap(rank_one, (0, None, 0, None))(
            support.reshape(episodes, -1, width),
            jnp.arange(shape.way * shape.shot) // shape.shot,
            crops.reshape(episodes, -1, self.crops, width),
            jnp.asarray(shape.query_labels),
        )

    def _support_loss(self, inputs: Inputs, features: Groups, labels: Array) -> Array:
        """On the fused supports or the plain ones, averaged with that on the mixed ones."""
        if inputs.fused and features.fused is not None:
            logits = self.classifier(features.fused)
            loss = optax.softmax_cross_entropy(logits, inputs.fused.targets.reshape(logits.shape)).mean()
        else:
            assert features.support is not None
            loss, _ = cross_entropy(self.classifier(features.support), labels)
        if features.mixed is None:
            return loss
        mixed_loss, _ = cross_entropy(self.classifier(features.mixed), labels)
        return (loss + mixed_loss) / 2

    def _contrastive_losses(self, features: Groups) -> Float[Array, "episodes anchors"]:
        shape = self.setup.episode
        support = features.support if features.mixed is None else features.mixed
        anchors = features.queries if features.crops is None else features.crops
        one_class = np.ones((anchors.shape[1] // shape.way, shape.shot))
        positive = jnp.asarray(np.kron(np.eye(shape.way), one_class), bool)
        assert support is not None
        return jax.vmap(partial(episodic_info_nce, positive=positive, scale=self.scale))(support, anchors)

    def loss(self, batch: Batch, key: PRNGKeyArray) -> tuple[Array, Metrics]:
        input_key, pass_key = jax.random.split(key)
        inputs = self.inputs(batch, input_key)
        features = self.features(inputs.groups(), pass_key)
        episodes = len(features.queries)
        support_labels, query_labels = (
            part.reshape(episodes, -1) for part in self.setup.episode.split(batch["labels"])
        )

        query_loss, metrics = cross_entropy(self.classifier(features.queries), query_labels)
        kept = None
        if features.crops is not None:
            doubts, finished = self.for_each_episode(crop_doubts, inputs, features)
            kept = kept_crops(doubts, *self.dropped).reshape(episodes, -1)
            crop_loss, _ = cross_entropy(self.classifier(features.crops), query_labels.repeat(self.crops, 1), kept)
            query_loss = (query_loss + crop_loss) / 2
            metrics["unfinished_paths"] = (~finished).sum()
        metrics["classification"] = self._support_loss(inputs, features, support_labels) + query_loss
        metrics["contrastive"] = self._contrastive_losses(features).mean(where=kept)
        return metrics["classification"] + self.contrastive_weight * metrics["contrastive"], metrics

    def warning(self, logged: Mapping[str, float]) -> str | None:
        if logged.get("unfinished_paths", 0) > 0:
            return "Some crop rankings stopped before the end of their lasso path. Raise method.ridge."
        return super().warning(logged)

    def pictures(self, batch: Batch, key: PRNGKeyArray) -> dict[str, Array]:
        inputs = self.inputs(batch, key)
        rows = support_rows(inputs, FUSIONS[self.fusion])
        if inputs.crops is None:
            return rows
        doubts, _ = self.for_each_episode(crop_doubts, inputs, self.features(inputs.groups(), key))
        ranked = crop_rows(inputs.queries, inputs.crops.images, doubts.reshape(-1, self.crops), self.dropped)
        return rows | ranked
