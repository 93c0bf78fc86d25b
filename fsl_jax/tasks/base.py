"""What the training loop needs from a method."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Mapping
from itertools import accumulate
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from fsl_jax.arrays import builder, named_arrays, names_within
from fsl_jax.augment import Policy, augment
from fsl_jax.data.feed import Batch
from fsl_jax.data.samplers import EpisodeShape
from fsl_jax.errors import UserError, look_up
from fsl_jax.models.encoder import Encoder, Role
from fsl_jax.models.layers import Training
from fsl_jax.models.towers import with_towers
from fsl_jax.sharding import devices_in_step

Metrics = dict[str, Array]

# Below this spread, all embeddings point within about a degree of one direction.
COLLAPSED_SPREAD = 0.02


@dataclasses.dataclass(frozen=True)
class Setup:
    """The settings that every task shares."""

    policy: Policy = dataclasses.field(default_factory=Policy)
    classes: int = 0
    episode: EpisodeShape = dataclasses.field(default_factory=EpisodeShape)
    remat: bool = False
    micro_batches: int = 1
    # Other depths for a ConvNeXt's towers.
    query_depths: tuple[int, ...] = ()
    support_depths: tuple[int, ...] = ()
    view_size: int = 0  # 0 stands for the encoder's image size.
    frozen: tuple[str, ...] = ()  # Dotted names within each tower.


class Group(NamedTuple):
    """A part of a task, whose parameters the optimiser treats alike."""

    name: str  # As `optimizer.constant_for` calls it.
    part: Any  # A module or a parameter.
    is_backbone: bool = False  # `optimizer.backbone_scale` applies, and Muon takes its matrices.


class Product(NamedTuple):
    """What a task passes on."""

    encoder: Encoder
    # The few-shot head that matches its training. None keeps that of the model that it started from.
    head: str | None = "cosine"
    # From features to logits over the training classes.
    classifier: Callable[[Array], Array] | None = None


def require_same_features(encoder: Encoder, side: int, key: str) -> None:
    """That images of another side than the encoder's own can stand in for those."""
    if side < encoder.query.smallest_input:
        raise UserError(f"{key} must be at least {encoder.query.smallest_input} for this backbone.")
    if encoder.query.feature_count(side) != encoder.feature_count:
        raise UserError(f"This backbone's features depend on the image size. Leave {key} at 0.")


def _parts_of(encoder: Encoder) -> dict[str, set[str]]:
    """The dotted name of each part of a tower, at any depth, with its parameters as a task names them."""
    parts = defaultdict(set)
    for name in named_arrays(encoder, nnx.Param):
        for part in accumulate(name.split(".")[1:], "{}.{}".format):
            parts[part].add(f"encoder.{name}")
    return parts


class Task(nnx.Module):
    """An encoder and what is optimised around it. Subclasses take their own options as keyword arguments."""

    # Batches are whole episodes, ordered by episode, class, then supports before queries.
    episodic: ClassVar[bool] = False
    needs_labels: ClassVar[bool] = True

    def __init__(self, encoder: Encoder, setup: Setup, rngs: nnx.Rngs | None = None) -> None:
        if setup.micro_batches > 1 and named_arrays(encoder, nnx.BatchStat):
            raise UserError(
                f"{encoder.architecture.backbone} has batch norm, whose statistics would be taken over each "
                "micro-batch, so the gradient would not be the whole batch's. Set micro_batches=1 and remat=True, "
                "or use a ConvNeXt or a ViT."
            )
        if setup.view_size:
            require_same_features(encoder, setup.view_size, "view_size")
        self.encoder = encoder
        self.setup = setup
        self.progress = nnx.Variable(jnp.zeros(()))

    @staticmethod
    def adopt(encoder: Encoder, setup: Setup, rngs: nnx.Rngs) -> Encoder:
        """The encoder that the task is built around, from the one that it is handed. Of two towers, the query's."""
        if setup.support_depths:
            raise UserError("This task trains one tower. Leave its stage's support_depths empty.")
        return with_towers(encoder, query_depths=setup.query_depths, rngs=rngs)

    @staticmethod
    def own_crops(options: Mapping[str, Any], image_size: int) -> tuple[int, float]:
        """The side of the crops that the task takes from stored images itself, and their least share of the area."""
        return image_size, 1.0

    def loss(self, batch: Batch, key: PRNGKeyArray) -> tuple[Array, Metrics]:
        raise NotImplementedError

    def after_update(self, progress: Array) -> None:
        """Called inside the step, after the optimiser, with the share of the steps that are done."""
        self.progress[...] = progress

    def product(self) -> Product:
        return Product(self.encoder)

    def groups(self) -> list[Group]:
        """What is trained; a parameter in no group is not. By default each attribute is a group."""
        return [Group(name, part, is_backbone=part is self.encoder) for name, part in vars(self).items()]

    def groups_by_parameter(self) -> dict[str, Group]:
        """By dotted name, and without the parts themselves, which would keep their arrays alive."""
        groups = self.groups()
        found = names_within(self, [group.part for group in groups], nnx.Param)
        parts = _parts_of(self.encoder)
        frozen = {name for part in self.setup.frozen for name in look_up(parts, part, "part to freeze called")}
        pairs = zip(groups, found, strict=True)
        trained = {name: group._replace(part=None) for group, names in pairs for name in names if name not in frozen}
        if not trained:
            raise UserError("The stage has nothing to train. Name fewer parts in its key frozen.")
        return trained

    def split_axes(self, devices: int) -> dict[str, int | None]:
        """By dotted name, the axis to split an array along, or None to replicate it. The rest take the default."""
        return {}

    def warning(self, logged: Mapping[str, float]) -> str | None:
        """What the user should be told about a line of logged metrics, if anything."""
        for name in ("spread", "val_spread"):
            if logged.get(name, 1) < COLLAPSED_SPREAD:
                return (
                    f"The embeddings have collapsed: {name} is {logged[name]:.2g}, where healthy ones have 0.1 to 1. "
                    "Lower the learning rate or strengthen the augmentation."
                )
        return None

    def pictures(self, batch: Batch, key: PRNGKeyArray) -> dict[str, Array]:
        """Titled rows of images that show what the network is given for a batch."""
        views = self.views(key, batch["images"], 2)
        return {"Training images": batch["images"], "First view": views[::2], "Second view": views[1::2]}

    @property
    def view_size(self) -> int:
        return self.setup.view_size or self.encoder.image_size

    def training(self, key: PRNGKeyArray) -> Training:
        return Training(key, self.progress[...], self.setup.remat)

    def views(self, key: PRNGKeyArray, images: Array, count: int = 1) -> Float[Array, "b h w 3"]:
        return augment(key, images, self.setup.policy, self.view_size, count)

    def encode(
        self, pixels: Float[Array, "b h w 3"], key: PRNGKeyArray, role: Role = "query", encoder: Encoder | None = None
    ) -> Float[Array, "b features"]:
        """A training pass through the task's encoder, or another, in micro-batches if the setup asks for them."""
        encoder, training, count = encoder or self.encoder, self.training(key), self.setup.micro_batches
        if count == 1:
            # Uneven shares would be moved between devices at every reshape. Blank images even them out, where no
            # batch statistics would notice.
            blanks = 0 if named_arrays(encoder, nnx.BatchStat) else -len(pixels) % devices_in_step()
            return encoder(jnp.pad(pixels, [(0, blanks), (0, 0), (0, 0), (0, 0)]), role, training)[: len(pixels)]
        if len(pixels) % count:
            raise UserError(f"micro_batches={count} does not divide the {len(pixels)} images of a pass. Change either.")
        build, arrays = builder(encoder), named_arrays(encoder)

        # Only the embeddings are kept. The backward pass takes their gradient, which has seen the whole batch,
        # and runs each micro-batch again.
        @jax.checkpoint
        def one(part: tuple[Array, Array]) -> Array:
            return build(arrays)(part[0], role, training.fork(part[1]))

        # A micro-batch is every count-th image, so each device keeps its own rows.
        parts = pixels.reshape(-1, count, *pixels.shape[1:]).swapaxes(0, 1)
        return jax.lax.map(one, (parts, jnp.arange(count))).swapaxes(0, 1).reshape(len(pixels), -1)
