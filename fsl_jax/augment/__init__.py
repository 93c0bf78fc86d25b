"""Augmentations as jittable functions of a key and a batch of float images in [0, 1], each image drawn apart."""

from fsl_jax.augment.colour import colour_jitter, gaussian_noise, grey, solarise
from fsl_jax.augment.geometry import crop, gaussian_blur, random_boxes, resize, rotate
from fsl_jax.augment.mixing import mask_mix, saliency_fuse, salient_blocks, semi_random_mask
from fsl_jax.augment.patches import cutout, jigsaw, patch_swap
from fsl_jax.augment.policy import Policy, augment

__all__ = [
    "Policy",
    "augment",
    "colour_jitter",
    "crop",
    "cutout",
    "gaussian_blur",
    "gaussian_noise",
    "grey",
    "jigsaw",
    "mask_mix",
    "patch_swap",
    "random_boxes",
    "resize",
    "rotate",
    "saliency_fuse",
    "salient_blocks",
    "semi_random_mask",
    "solarise",
]
