"""From any of Pillow's modes, and any colour profile, to sRGB."""

import io
from functools import lru_cache
from typing import Any

from PIL import Image


def opaque(image: Image.Image) -> Image.Image:
    """In grey, RGB or CMYK."""
    if image.has_transparency_data:  # The colour under a transparent pixel is arbitrary, and viewers show white.
        flat = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return flat.convert("L" if image.mode in ("L", "LA") else "RGB")
    return image if image.mode in ("L", "RGB", "CMYK") else image.convert("RGB")


def in_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    if profile and (transform := _transform(profile, image.mode)):
        return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


@lru_cache(16)
def _transform(profile: bytes, mode: str) -> Any:
    """None where the profile is sRGB's already, is damaged, or is for another mode."""
    from PIL import ImageCms

    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if mode == "RGB" and (source.profile.profile_description or "").startswith("sRGB IEC61966"):
            return None
        # The cache of the last pixel would be shared by the threads.
        return ImageCms.buildTransform(
            source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=ImageCms.Flags.NOCACHE
        )
    except (ImageCms.PyCMSError, OSError, ValueError):
        return None
