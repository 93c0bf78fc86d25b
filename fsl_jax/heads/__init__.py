"""Few-shot heads: pure functions of one episode's features, which `jax.vmap` batches.

Each takes support features (s, d), their one-hot `targets` (s, way) and query features (q, d), and returns logits.
"""

import inspect
from collections.abc import Callable

from jaxtyping import Array

from fsl_jax.heads.inductive import cosine, logistic, matching, prototype, ridge, simpleshot
from fsl_jax.heads.transductive import bd_cspn, laplacian_shot, soft_k_means, tim
from fsl_jax.heads.transport import pt_map, sot

Head = Callable[[Array, Array, Array], Array]

# These read all of an episode's queries at once, so their accuracies do not compare with the others'.
TRANSDUCTIVE: dict[str, Head] = {
    "soft_k_means": soft_k_means,
    "bd_cspn": bd_cspn,
    "laplacian_shot": laplacian_shot,
    "tim": tim,
    "pt_map": pt_map,
    "sot": sot,
}
HEADS: dict[str, Head] = {
    "prototype": prototype,
    "cosine": cosine,
    "simpleshot": simpleshot,
    "matching": matching,
    "ridge": ridge,
    "logistic": logistic,
    **TRANSDUCTIVE,
}


def is_centred(head: Head) -> bool:
    """Whether the head takes the training classes' mean feature, as its `centre`."""
    return "centre" in inspect.signature(head).parameters
