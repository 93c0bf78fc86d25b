"""Few-shot heads: pure functions of one episode's features, which `jax.vmap` batches. Every command finds them here.

Each takes support features (s, d), their one-hot `targets` (s, way) and query features (q, d), and returns logits.
"""

from collections.abc import Callable

from fsl_jax import plugins
from fsl_jax.heads.adaptive import adaptive
from fsl_jax.heads.base import Head, head, tried
from fsl_jax.heads.calibrated import calibrated_ridge
from fsl_jax.heads.inductive import cosine, logistic, matching, prototype, ridge, simpleshot
from fsl_jax.heads.transductive import bd_cspn, laplacian_shot, soft_k_means, tim
from fsl_jax.heads.transport import pt_map, sot

__all__ = ["HEADS", "Head", "find_head", "head"]

HEADS: dict[str, Head] = {
    "prototype": prototype,
    "cosine": cosine,
    "simpleshot": simpleshot,
    "matching": matching,
    "ridge": ridge,
    "calibrated_ridge": calibrated_ridge,
    "adaptive": adaptive,
    "logistic": logistic,
    "soft_k_means": soft_k_means,
    "bd_cspn": bd_cspn,
    "laplacian_shot": laplacian_shot,
    "tim": tim,
    "pt_map": pt_map,
    "sot": sot,
}


def find_head(head: str | Callable) -> Head:
    found = plugins.find(HEADS, head, "head") if isinstance(head, str) else head
    return found if isinstance(found, Head) else tried(found)
