"""Rendering a page that needs no other file. Jinja escapes every value, so users' text stays text."""

import base64
import io
from typing import Any

import jinja2
import numpy as np
from etils import epath
from PIL import Image

from fsl_jax.files import write_atomically


def data_uri(content: bytes, kind: str = "png") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def image_uri(pixels: np.ndarray) -> str:
    kind, content = "png" if len(pixels) <= 48 else "jpeg", io.BytesIO()
    Image.fromarray(pixels).save(content, kind, quality=88)
    return data_uri(content.getvalue(), kind)


def write_page(template: str, path: epath.PathLike, **values: Any) -> None:
    environment = jinja2.Environment(loader=jinja2.PackageLoader("fsl_jax.report"), autoescape=True)
    environment.filters["uri"] = image_uri
    write_atomically(path, environment.get_template(template).render(values).encode(errors="replace"))
