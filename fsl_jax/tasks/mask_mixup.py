"""The Mask Mixup Model: a classifier and an episodic contrastive loss, on mixed supports and ranked crops."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from fsl_jax.arrays import builder, named_arrays
from fsl_jax.augment import crop, mixing, random_boxes
from fsl_jax.augment.geometry import to_unit_range
from fsl_jax.data.feed import Batch
from fsl_jax.errors import UserError
from fsl_jax.losses import episodic_info_nce
from fsl_jax.models.encoder import Encoder
from fsl_jax.solvers import crop_doubts, kept_crops
from fsl_jax.tasks.base import Metrics, Setup
from fsl_jax.tasks.supervised import Supervised, cross_entropy

# The image groups that go through the network in training mode. Each is a flat batch, in episode order.
ENCODED = ("support", "mixed", "fused", "queries", "crops")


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
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(encoder, setup, rngs=rngs)
        if not (1 <= grid <= encoder.card.image_size and 0 <= masked_blocks <= grid * grid):
            raise UserError("method.grid can be at most the image size, and method.masked_blocks at most its square.")
        if min(drop_best, drop_worst) < 0 or crops <= drop_best + drop_worst:
            raise UserError(f"Dropping {drop_best} and {drop_worst} of {crops} crops leaves none. Raise method.crops.")
        if not (blending > 0 and ridge > 0 and 0 <= foreground_share <= 1 and 0 < crop_area[0] <= crop_area[-1] <= 1):
            raise UserError(
                "method.blending and method.ridge must be positive, method.foreground_share from 0 to 1, "
                "and method.crop_area two rising shares."
            )
        if crop_size and crop_size < encoder.query.smallest_input:
            raise UserError(f"method.crop_size must be at least {encoder.query.smallest_input} for this backbone.")
        if crop_size and encoder.query.feature_count(crop_size) != encoder.feature_count:
            raise UserError("This backbone's features depend on the image size. Leave method.crop_size at 0.")
        self.m_mix, self.saliency_fuse, self.crop_selection = m_mix, saliency_fuse, crop_selection
        self.grid, self.masked_blocks, self.salient_count = grid, masked_blocks, round(foreground_share * grid * grid)
        self.crops, self.crop_area, self.dropped, self.ridge = crops, crop_area, (drop_best, drop_worst), ridge
        self.crop_size = crop_size or encoder.card.image_size
        self.blending = blending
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

    def inputs(self, batch: Batch, key: PRNGKeyArray) -> dict[str, Array]:
        """The groups of `ENCODED` that the parts in use need, with what was worked out to make them."""
        shape = self.setup.episode
        view_key, crop_key, mix_key, fuse_key = jax.random.split(key, 4)
        support, queries = shape.split(self.views(view_key, batch["images"]))
        support_labels, query_labels = shape.split(batch["labels"])
        found = {"queries": queries, "targets": jax.nn.one_hot(support_labels, self.setup.classes), "unmixed": support}
        if not (self.m_mix and self.saliency_fuse):
            found["support"] = support
        if self.crop_selection:
            # From the stored images, which may have more pixels than the network's input.
            originals = jnp.repeat(to_unit_range(shape.split(batch["images"])[1]), self.crops, axis=0)
            found["boxes"] = random_boxes(crop_key, len(query_labels) * self.crops, self.crop_area)
            found["crops"] = crop(originals, found["boxes"], self.crop_size)
        if self.m_mix or self.saliency_fuse:
            found["saliency"], found["unmixed_features"] = self.saliency(support, support_labels)
            found["foreground"] = mixing.salient_blocks(found["saliency"], self.grid, self.salient_count)
        if self.m_mix:
            found |= self._mix(mix_key, support, found["foreground"], shape.split(batch["images"])[0], support_labels)
        if self.saliency_fuse:
            found |= self._fuse(fuse_key, support, found["foreground"], found["targets"])
        return found

    def _ratios(self, key: PRNGKeyArray, count: int) -> Float[Array, " count"]:
        """Beta-distributed, with the larger share going to the first of each pair, so that every support leads one."""
        ratios = jax.random.beta(key, self.blending, self.blending, (count,))
        return jnp.maximum(ratios, 1 - ratios)

    def _mix(self, key: PRNGKeyArray, support: Array, foreground: Array, originals: Array, labels: Array) -> dict:
        """Each support with the next of its class, or at one shot with a second view of itself."""
        shot = self.setup.episode.shot
        mask_key, ratio_key, view_key, partner_key = jax.random.split(key, 4)
        own = support, foreground, mixing.semi_random_mask(mask_key, foreground, self.masked_blocks)
        if shot > 1:
            partner = [jnp.roll(x.reshape(-1, shot, *x.shape[1:]), -1, axis=1).reshape(x.shape) for x in own]
        else:
            view = self.views(view_key, originals)
            salient = mixing.salient_blocks(self.saliency(view, labels)[0], self.grid, self.salient_count)
            partner = [view, salient, mixing.semi_random_mask(partner_key, salient, self.masked_blocks)]
        ratio, fill = self._ratios(ratio_key, len(support)), jnp.array(self.encoder.card.mean)
        pairs = list(zip(own, partner, strict=True))
        return {"mixed": mixing.mask_mix(pairs[0], pairs[1], pairs[2], ratio, fill), "mask": own[2]}

    def _fuse(self, key: PRNGKeyArray, support: Array, foreground: Array, targets: Array) -> dict:
        """Each support with a random one of its episode."""
        order_key, ratio_key = jax.random.split(key)
        episodes = np.arange(len(support)).reshape(-1, self.setup.episode.way * self.setup.episode.shot)
        partner = jax.random.permutation(order_key, episodes, axis=1, independent=True).ravel()
        ratio = self._ratios(ratio_key, len(support))
        fused, share = mixing.saliency_fuse((support, support[partner]), (foreground, foreground[partner]), ratio)
        return {"fused": fused, "targets": share[:, None] * targets + (1 - share[:, None]) * targets[partner]}

    def features(self, inputs: dict[str, Array], episodes: int, key: PRNGKeyArray) -> dict[str, Float[Array, "e n d"]]:
        """Groups of one size in one pass, so that batch norm sees them together and every device takes a share."""
        names = [name for name in ENCODED if name in inputs and inputs[name].shape[1:] == inputs["queries"].shape[1:]]
        groups = [inputs[name].reshape(episodes, -1, *inputs[name].shape[1:]) for name in names]
        pixels = jnp.concatenate(groups, 1)
        features = self.encode(pixels.reshape(-1, *pixels.shape[2:]), key).reshape(*pixels.shape[:2], -1)
        ends = np.cumsum([group.shape[1] for group in groups])
        found = dict(zip(names, jnp.split(features, ends[:-1], axis=1), strict=True))
        if self.crop_selection and "crops" not in found:
            # Through a copy, so that the statistics kept for evaluation are those of whole images.
            copy = builder(self.encoder)(named_arrays(self.encoder))
            crops = self.encode(inputs["crops"], jax.random.fold_in(key, 1), encoder=copy)
            found["crops"] = crops.reshape(episodes, -1, crops.shape[-1])
        return found

    def for_each_episode(self, rank: Callable, inputs: dict[str, Array], features: dict[str, Array]) -> Any:
        """Map `crop_doubts`, or a function with its arguments, over the episodes."""
        shape, crops = self.setup.episode, features["crops"]
        # With both mixes on, only the saliency pass has seen the unmixed supports.
        support = features["support"] if "support" in features else inputs["unmixed_features"]
        return jax.vmap(partial(rank, way=shape.way, ridge=self.ridge), (0, None, 0, None))(
            support.reshape(len(crops), -1, crops.shape[-1]),
            jnp.arange(shape.way * shape.shot) // shape.shot,
            crops.reshape(len(crops), -1, self.crops, crops.shape[-1]),
            jnp.asarray(shape.query_labels),
        )

    def loss(self, batch: Batch, key: PRNGKeyArray) -> tuple[Array, Metrics]:
        shape, (input_key, pass_key) = self.setup.episode, jax.random.split(key)
        inputs, episodes = self.inputs(batch, input_key), len(batch["labels"]) // shape.images
        features = self.features(inputs, episodes, pass_key)
        support_labels, query_labels = (part.reshape(episodes, -1) for part in shape.split(batch["labels"]))

        logits = self.classifier(features["fused" if self.saliency_fuse else "support"])
        support_loss = optax.softmax_cross_entropy(logits, inputs["targets"].reshape(logits.shape)).mean()
        query_loss, metrics = cross_entropy(self.classifier(features["queries"]), query_labels)
        anchors, kept = features["queries"], None
        if self.m_mix:
            support_loss = (support_loss + cross_entropy(self.classifier(features["mixed"]), support_labels)[0]) / 2
        if self.crop_selection:
            anchors, (doubts, finished) = features["crops"], self.for_each_episode(crop_doubts, inputs, features)
            kept = kept_crops(doubts, *self.dropped).reshape(episodes, -1)
            crop_loss = cross_entropy(self.classifier(anchors), query_labels.repeat(self.crops, 1), kept)[0]
            query_loss, metrics["unfinished_paths"] = (query_loss + crop_loss) / 2, (~finished).sum()

        positive = jnp.kron(np.eye(shape.way), np.ones((anchors.shape[1] // shape.way, shape.shot))).astype(bool)
        contrast = partial(episodic_info_nce, positive=positive, scale=self.scale)
        losses = jax.vmap(contrast)(features["mixed" if self.m_mix else "support"], anchors)
        metrics |= {"classification": support_loss + query_loss, "contrastive": losses.mean(where=kept)}
        return metrics["classification"] + self.contrastive_weight * metrics["contrastive"], metrics

    def warning(self, logged: Mapping[str, float]) -> str | None:
        if logged.get("unfinished_paths", 0) > 0:
            return "Some crop rankings stopped before the end of their lasso path. Raise method.ridge."
        return super().warning(logged)

    def pictures(self, batch: Batch, key: PRNGKeyArray) -> dict[str, Array]:
        inputs = self.inputs(batch, key)
        support = inputs["unmixed"]
        rows = {"Supports": support}
        if "saliency" in inputs:
            heat = inputs["saliency"] / jnp.maximum(inputs["saliency"].max((1, 2), keepdims=True), 1e-30)
            rows["Saliency"] = jnp.repeat(heat[..., None], 3, -1)
            rows["Salient blocks"] = support * (0.2 + 0.8 * mixing.to_pixels(inputs["foreground"], *support.shape[1:3]))
        if self.m_mix:
            rows["Masked"] = support * (1 - mixing.to_pixels(inputs["mask"], *support.shape[1:3]))
            rows["M-Mix"] = inputs["mixed"]
        if self.saliency_fuse:
            rows["Saliency Fuse"] = inputs["fused"]
        if self.crop_selection:
            episodes = len(batch["labels"]) // self.setup.episode.images
            features = self.features(inputs, episodes, key)
            doubts = self.for_each_episode(crop_doubts, inputs, features)[0].reshape(-1, self.crops)
            crops = inputs["crops"].reshape(len(doubts), self.crops, *inputs["crops"].shape[1:])
            ranked = jax.vmap(lambda crops, doubts: crops[jnp.argsort(doubts)])(crops, doubts)
            rows["Queries"] = inputs["queries"]
            for place in range(self.crops):
                fate = "kept" if self.dropped[0] <= place < self.crops - self.dropped[1] else "dropped"
                rows[f"Crop {place + 1} by confidence, {fate}"] = ranked[:, place]
        return rows
