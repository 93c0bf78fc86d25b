"""What a Mask Mixup step makes of its batch. A part that is turned off leaves None."""

from typing import NamedTuple

from jaxtyping import Array, Bool, Float

# Each is a flat batch, in episode order.
type Images = Float[Array, "images h w 3"]
type Blocks = Bool[Array, "supports grid grid"]


class Salience(NamedTuple):
    heat: Float[Array, "supports h w"]
    foreground: Blocks
    features: Float[Array, "supports d"]  # What the pass gives on the way, in evaluation mode.


class Mixed(NamedTuple):
    images: Images
    mask: Blocks


class Fused(NamedTuple):
    images: Images
    targets: Float[Array, "supports classes"]


class Crops(NamedTuple):
    images: Images
    boxes: Float[Array, "images 4"]


class Groups(NamedTuple):
    """The images that go through the network in training mode, or their features as (episodes, images, d)."""

    support: Array | None
    mixed: Array | None
    fused: Array | None
    queries: Array
    crops: Array | None


class Inputs(NamedTuple):
    support: Images
    queries: Images
    salience: Salience | None = None
    mixed: Mixed | None = None
    fused: Fused | None = None
    crops: Crops | None = None

    def groups(self) -> Groups:
        """With both mixes on, the plain supports have no use."""
        return Groups(
            support=None if self.mixed and self.fused else self.support,
            mixed=self.mixed.images if self.mixed else None,
            fused=self.fused.images if self.fused else None,
            queries=self.queries,
            crops=self.crops.images if self.crops else None,
        )
