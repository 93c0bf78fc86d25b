"""Mapping the values of thermal, medical and microscope images to bytes."""

from collections.abc import Iterable, Mapping

import numpy as np

# The values that become black and white, for "integers" and for "floats".
type Range = tuple[float, float]
type Ranges = Mapping[str, Range]

# What ordinary photos use, with the whole width of the end bins.
NOMINAL: dict[str, list[Range]] = {
    "integers": [(0, 65536), (0, 256)],
    "floats": [(-0.5 / 255, 255.5 / 255), (-0.5, 255.5)],
}
# Data that fill this share of a nominal range keep it, so that a photo is the same at any depth.
NOMINAL_SHARE = 0.5
MOST_SAMPLES = 2**18


def kind_of(values: np.ndarray) -> str:
    return "floats" if values.dtype.kind == "f" else "integers"


def colours_of(values: np.ndarray) -> np.ndarray:
    """Without alpha. Two channels may be two stains, and are both kept."""
    return values[..., :3] if values.ndim == 3 else values


def used_range(values: np.ndarray) -> Range:
    """Hot pixels and marks for missing data are few distinct values, far from the rest, and do not count."""
    step = 1 + int((values.size / MOST_SAMPLES) ** 0.5)
    distinct = np.unique(colours_of(values)[::step, ::step]).astype(float)
    if not (distinct := distinct[np.isfinite(distinct)]).size:
        raise ValueError("none of its values is a finite number")
    first, third = np.quantile(distinct, [0.25, 0.75])
    near = distinct[(first - 3 * (third - first) <= distinct) & (distinct <= third + 3 * (third - first))]
    skipped = min(1 + len(distinct) // 1000, len(distinct) - 1)
    return float(min(near[0], distinct[skipped])), float(max(near[-1], distinct[-1 - skipped]))


def covering(kind: str, used: Iterable[Range]) -> Range:
    lows, highs = zip(*used, strict=True)
    low, high = min(lows), max(highs)
    for bottom, top in NOMINAL[kind]:
        if bottom <= low <= high <= top and (high - low >= NOMINAL_SHARE * (top - bottom) or low == high):
            return bottom, top
    return low, high if high > low else low + 1


def share_within(inner: Range, outer: Range) -> float:
    if inner[0] == inner[1]:
        return float(outer[0] <= inner[0] <= outer[1])
    return max(0, min(inner[1], outer[1]) - max(inner[0], outer[0])) / (inner[1] - inner[0])


def range_for(values: np.ndarray, ranges: Ranges) -> Range:
    """The one measured for their kind. Without it, the other kind's if they share its units, or else their own."""
    if (kind := kind_of(values)) in ranges:
        return ranges[kind]
    own = used_range(values)
    shared = (other for other in ranges.values() if share_within(own, other) > 0.5 and own[1] > 1)
    return next(shared, None) or covering(kind, [own])


def as_bytes(values: np.ndarray, span: Range) -> np.ndarray:
    """Grey, RGB or RGBA. What is not a number is black."""
    exact = np.float32 if values.itemsize <= 2 else float
    scaled = (colours_of(values).astype(exact) - span[0]) * (256 / (span[1] - span[0]))
    mapped = np.nan_to_num(scaled, copy=False).clip(0, 255, out=scaled).astype(np.uint8)
    if values.shape[2:] == (2,):
        return np.dstack([mapped, np.zeros(values.shape[:2], np.uint8)])
    if values.shape[2:] == (4,):
        return np.dstack([mapped, np.round(values[..., 3] * (255 / (values[..., 3].max() or 1))).astype(np.uint8)])
    return mapped
