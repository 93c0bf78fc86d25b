"""How unusual an image is beside good ones alone: how far its oddest patches lie from any of theirs.

The score is AnomalyDINO's (Damm et al. 2024). It takes NumPy's arrays or JAX's.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fsl_jax.heads.base import Learnt

# Matching against this many costs about a quarter of DINOv2-S's own pass.
MOST_PATCHES, FEWEST_PATCHES = 2**14, 16
ODDEST_SHARE = 0.01
MOST_CHECKED = 200
FALSE_ALARMS = 0.02
# The spread of the scores' logarithms that is expected, and how many examples that expectation is worth.
USUAL_SPREAD, PRIOR_EXAMPLES = 0.15, 2
# With one example there is none to compare it with. This suits DINOv2.
LONE_LIMIT = 0.45


def patches_each(examples: int) -> int:
    return max(FEWEST_PATCHES, MOST_PATCHES // examples)


def varied_patches(layer: np.ndarray, count: int) -> np.ndarray:
    """Each is the farthest from those before it, so any first few of them cover the image as well as few can."""
    patches = layer.reshape(-1, layer.shape[-1])
    likeness, chosen = patches @ patches.mean(0), []
    for _ in range(min(count, len(patches))):
        chosen.append(likeness.argmin())
        latest = patches @ patches[chosen[-1]]
        likeness = np.maximum(likeness, latest) if len(chosen) > 1 else latest
    return patches[chosen].astype(np.float16)


def _oddest(distances: Any) -> Any:
    count = math.ceil(ODDEST_SHARE * distances.shape[-1])
    return distances.__array_namespace__().sort(distances, axis=-1)[..., -count:].mean(-1)


def fit_bank(patches: Sequence[np.ndarray], positions: int) -> Learnt:
    """From each example's `varied_patches`. The limit is a prediction bound on their scores against one another."""
    from scipy.special import stdtrit

    each = min(patches_each(len(patches)), *map(len, patches))
    bank = np.stack([own[:each] for own in patches])
    learnt = {"bank": bank, "positions": np.asarray(positions), "limit": np.asarray(LONE_LIMIT, np.float32)}
    if len(bank) == 1:
        return learnt
    matched, step, scores = matched_patches(learnt), _step(learnt), []
    for row in range(0, len(bank), 1 + len(bank) // MOST_CHECKED):
        likeness = bank[row].astype(np.float32) @ matched.T
        if row % step == 0:
            likeness[:, row // step * each : (row // step + 1) * each] = -1
        # The patches that were not kept are the least odd.
        scores.append(_oddest(np.pad(1 - likeness.max(1), (0, positions - each))))
    logs = np.log(np.maximum(scores, 1e-3))
    freedom = len(logs) - 1 + PRIOR_EXAMPLES
    spread = math.sqrt((len(logs) * logs.var() + PRIOR_EXAMPLES * USUAL_SPREAD**2) / freedom * (1 + 1 / len(logs)))
    limit = np.exp(logs.mean() + stdtrit(freedom, 1 - FALSE_ALARMS) * spread)
    return learnt | {"limit": np.asarray(limit, np.float32)}


def _step(learnt: Learnt) -> int:
    return math.ceil(learnt["bank"][..., 0].size / MOST_PATCHES)


def matched_patches(learnt: Learnt) -> np.ndarray:
    return learnt["bank"][:: _step(learnt)].reshape(-1, learnt["bank"].shape[-1]).astype(np.float32)


def unusual_patches(learnt: Learnt, matched: np.ndarray, layers: Any) -> tuple[Any, Any]:
    """Each image's unusualness and each of its patches', where 1 is the limit."""
    distances = (1 - (layers.reshape(-1, matched.shape[1]) @ matched.T).max(1)) / learnt["limit"]
    return _oddest(distances.reshape(-1, int(learnt["positions"]))), distances.reshape(-1, *layers.shape[1:3])


def usual_chance(unusualness: Any) -> Any:
    """What stands for the one class's probability. It is a half at the limit, and keeps the scores' order."""
    return 1 / (1 + unusualness**4)
