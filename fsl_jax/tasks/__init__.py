"""What is optimised. Add a class to `TASKS` to make it available to configs."""

from fsl_jax.tasks.base import Group, Product, Setup, Task
from fsl_jax.tasks.mask_mixup import MaskMixup
from fsl_jax.tasks.prototypical import Distil, Prototypical
from fsl_jax.tasks.ssl import BYOL, BarlowTwins, SimCLR, SimSiam
from fsl_jax.tasks.supervised import Supervised

TASKS: dict[str, type[Task]] = {
    "simclr": SimCLR,
    "barlow_twins": BarlowTwins,
    "byol": BYOL,
    "simsiam": SimSiam,
    "supervised": Supervised,
    "prototypical": Prototypical,
    "distil": Distil,
    "mask_mixup": MaskMixup,
}

__all__ = ["TASKS", "Group", "Product", "Setup", "Task"]
