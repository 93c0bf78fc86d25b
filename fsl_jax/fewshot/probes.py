"""Ordinary classification of held-out images of the training classes (dual-model paper, Table 1)."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from fsl_jax.data.splits import Split
from fsl_jax.fewshot.embedding import embed_rows
from fsl_jax.fewshot.intervals import mean_and_interval
from fsl_jax.models.encoder import Encoder


def probe(
    encoder: Encoder, labelled: Split, held_out: Split, classifier: Callable[[Array], Array] | None = None
) -> dict[str, dict[str, float]]:
    """Accuracy on `held_out` of a linear probe and a cosine kNN fitted to `labelled`, and of a trained `classifier`."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.neighbors import KNeighborsClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    known, unknown = (embed_rows(encoder, split.images, split.rows) for split in (labelled, held_out))
    names = np.array(labelled.classes)
    probes = {
        "linear": make_pipeline(StandardScaler(), LogisticRegression(alpha=100, max_iter=500)),
        "knn": KNeighborsClassifier(min(20, len(known)), metric="cosine", weights="distance"),
    }
    predictions = {name: model.fit(known, labelled.labels).predict(unknown) for name, model in probes.items()}
    if classifier is not None:
        predictions["fine_tuned"] = np.asarray(classifier(jnp.asarray(unknown))).argmax(1)
    truth = np.array(held_out.classes)[held_out.labels]
    return {
        name: dict(zip(("accuracy", "ci95"), mean_and_interval(100.0 * (names[found] == truth)), strict=True))
        for name, found in predictions.items()
    }
