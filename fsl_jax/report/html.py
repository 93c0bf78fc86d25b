"""Rendering a page that needs no other file. Jinja escapes every value, so users' text stays text."""

import base64
import io
import re
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from fsl_jax.outputs import first_bytes

GENERATOR = re.compile(rb'<meta name="generator" content="fsl_jax (\w+)">')
# Pages that users hold from before there was a generator tag have this rule in their style sheet.
EARLIER_STYLE = b".tile img { width: 112px; height: 112px; display: block; }"


def data_uri(content: bytes, kind: str = "png") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def image_uri(pixels: np.ndarray) -> str:
    kind, content = "png" if len(pixels) <= 48 else "jpeg", io.BytesIO()
    Image.fromarray(pixels).save(content, kind, quality=88)
    return data_uri(content.getvalue(), kind)


def render_page(template: str, **values: Any) -> bytes:
    environment = jinja2.Environment(loader=jinja2.PackageLoader("fsl_jax.report"), autoescape=True)
    environment.filters["uri"] = image_uri
    return environment.get_template(f"{template}.html").render(values, template=template).encode(errors="replace")


def template_of(path: Path) -> str | None:
    """The template that a file was rendered from, if it is a page of ours."""
    head = first_bytes(path, 2**16)
    if not head.startswith(b"<!doctype html>"):
        return None
    if tag := GENERATOR.search(head):
        return tag[1].decode()
    if EARLIER_STYLE in head:
        return "contact_sheet" if b"<title>Predictions</title>" in head else "run"
    return None
