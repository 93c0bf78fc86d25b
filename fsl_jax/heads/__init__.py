"""Few-shot heads: pure functions of one episode's features, which `jax.vmap` batches.

Each takes support features (s, d), their one-hot `targets` (s, way) and query features (q, d), and returns logits.
"""

from collections.abc import Callable

from jaxtyping import Array

from fsl_jax.heads.inductive import cosine, prototype

Head = Callable[[Array, Array, Array], Array]

HEADS: dict[str, Head] = {"prototype": prototype, "cosine": cosine}
TRANSDUCTIVE: dict[str, Head] = {}
