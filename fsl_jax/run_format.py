"""The versions of a run's `config.json`, and how each becomes the next."""

from typing import Any

FORMAT_VERSION = 4

type Record = dict[str, Any]


def upgraded(stored: Record) -> Record:
    """In today's format. One of an unknown version comes back as it is."""
    if stored.get("format_version") == 1:
        stored = _from_version_1(stored)
    if stored.get("format_version") == 2:
        stored = _from_version_2(stored)
    if stored.get("format_version") == 3:
        stored = _from_version_3(stored)
    return stored


def _stages_of(stored: Record) -> Record:
    """Also those that `stages` leaves out."""
    return {name: section for name, section in stored.items() if isinstance(section, dict) and "task" in section}


def _with_mask_mixup_options(stored: Record, **options: Any) -> Record:
    return stored | {
        name: stage | {"method": stage["method"] | options}
        for name, stage in _stages_of(stored).items()
        if stage["task"] == "mask_mixup"
    }


def _from_version_1(stored: Record) -> Record:
    """It lacks two of Mask Mixup's options. Its runs had uniform ratios and full-size crops."""
    return _with_mask_mixup_options(stored, blending=1.0, crop_size=0) | {"format_version": 2}


def _from_version_2(stored: Record) -> Record:
    """It names the starting model without a fingerprint, which None stands for."""
    return stored | {
        "format_version": 3,
        "data": stored["data"] | dict.fromkeys(["numbering", "labels", "framing"], "auto"),
        "init_fingerprint": None if stored["init_from"] else "",
        "changed_midway": [],
    }


def _from_version_3(stored: Record) -> Record:
    """Its stages trained the whole backbone at the model's size, and Mask Mixup fused by saliency."""
    stages = {name: stage | {"view_size": 0, "frozen": []} for name, stage in _stages_of(stored).items()}
    return _with_mask_mixup_options(stored | stages, fusion="saliency") | {"format_version": 4}
