"""Small pictures of image files, for a page. They are cached, so a page is quick to write again."""

import dataclasses
import io
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from fsl_jax.cores import usable_cores
from fsl_jax.data.decoding import Decoder
from fsl_jax.data.records import Record
from fsl_jax.disk_cache import DiskCache, file_key
from fsl_jax.errors import UserError
from fsl_jax.report.html import data_uri

# Up to this many images are shown at the larger side.
FEW, LARGER_SIDE, SIDE = 300, 512, 256


def thumbnails(files: Iterable[Any], decoder: Decoder) -> list[str]:
    """A data URI for each, or nothing where the file is gone. `decoder` maps deep images as the model saw them."""
    files, cache = list(files), DiskCache()
    side = LARGER_SIDE if len(files) <= FEW else SIDE
    decoder = dataclasses.replace(decoder, side=side // 2)

    def thumbnail(file: Any) -> str:
        if entry := cache.get(key := file_key(file, "thumbnail", decoder), ["jpeg"]):
            return data_uri(entry["jpeg"].tobytes(), "jpeg")
        try:
            image = decoder.upright(Record(file))
        except UserError:
            return ""
        if decoder.framing == "centre":
            left, top = ((length - min(image.size)) // 2 for length in image.size)
            image = image.crop((left, top, image.width - left, image.height - top))
        image.thumbnail((side, side))
        image.info.clear()
        image.save(content := io.BytesIO(), "jpeg", quality=75)
        cache.put(key, {"jpeg": np.frombuffer(content.getvalue(), np.uint8)})
        return data_uri(content.getvalue(), "jpeg")

    with ThreadPoolExecutor(usable_cores()) as pool:
        return list(pool.map(thumbnail, files))
