"""What a report shows of the test beyond its accuracies, gathered while the model and the images are at hand."""

import jax
import numpy as np
from jaxtyping import Array, Float
from PIL import Image

from fsl_jax.augment import resize
from fsl_jax.data.splits import Split
from fsl_jax.fewshot.embedding import Features
from fsl_jax.fewshot.scoring import Score
from fsl_jax.models.encoder import Encoder, Role
from fsl_jax.vectors import unit

EVIDENCE_FILE = "evidence.npz"
PICTURES_FILE = "pictures.npz"
COLUMNS = 10
LARGEST_THUMBNAIL = 96
MISTAKES = 20
PLOTTED_CLASSES, PLOTTED_PER_CLASS = 10, 40


def thumbnails(images: np.ndarray | Array) -> np.ndarray:
    """Small copies in bytes, of images in bytes or in [0, 1]."""
    images = np.asarray(images)
    images = images if images.dtype == np.uint8 else (255 * images.clip(0, 1)).round().astype(np.uint8)
    side = min(images.shape[1], LARGEST_THUMBNAIL)
    small = [Image.fromarray(image).resize((side, side)) for image in images]
    return np.array(small, np.uint8).reshape(-1, side, side, 3)


def picture_row(images: np.ndarray | Array) -> np.ndarray:
    return thumbnails(np.asarray(images)[:COLUMNS])


@jax.jit
def correspondence(encoder: Encoder, supports: Array, queries: Array) -> Float[Array, "b h w"]:
    """Mask Mixup paper, Figure 3: the cosine between a support's pooled map and each position of a query's."""

    def feature_map(images: Array, role: Role) -> Array:
        return encoder.activations(resize(images, encoder.image_size), role).maps[-1].astype("float32")

    support_map, query_map = feature_map(supports, "support"), feature_map(queries, "query")
    return (unit(query_map) * unit(support_map.mean((1, 2), keepdims=True))).sum(-1)


def _errors(split: Split, score: Score) -> dict[str, np.ndarray]:
    episodes, classes = score.episodes, len(split.classes)
    queries, predicted = episodes.queries.ravel(), np.take_along_axis(episodes.classes, score.predictions, 1).ravel()
    truth = split.labels[queries]
    wrong = truth != predicted
    misses, trials = np.bincount(queries, wrong, len(split)), np.bincount(queries, minlength=len(split))
    # The added trials keep an image that was drawn once from heading the list.
    worst = [image for image in np.argsort(-misses / (trials + 2))[:MISTAKES] if misses[image]]
    return {
        "confusion": np.bincount(truth * classes + predicted, minlength=classes**2).reshape(classes, classes),
        "mistake_images": thumbnails(split.images[split.rows[worst]]),
        "mistake_labels": split.labels[worst],
        "mistake_guesses": np.array(
            [np.bincount(predicted[wrong & (queries == image)]).argmax() for image in worst], int
        ),
        "mistake_rates": misses[worst] / trials[worst],
    }


def gather_evidence(encoder: Encoder, split: Split, features: Features, scores: list[Score]) -> dict[str, np.ndarray]:
    """The mistakes are those of the last score."""
    places = split.places()
    plotted = (split.labels < PLOTTED_CLASSES) & (places < PLOTTED_PER_CLASS)
    order = np.lexsort((split.labels, places))  # The first image of every class, then the second of every class.
    classes, shown = len(split.classes), min(COLUMNS, len(split.classes))
    supports = split.images[split.rows[order[:shown]]]
    queries = split.images[split.rows[order[classes : classes + shown]]]
    return _errors(split, scores[-1]) | {
        "accuracies": np.array([score.accuracies for score in scores], np.float32),
        "influences": np.array([score.influences for score in scores], np.float32),
        "classes": np.array(split.classes),
        "plotted_features": features.query[plotted],
        "plotted_labels": split.labels[plotted],
        "correspondence_supports": thumbnails(supports),
        "correspondence_queries": thumbnails(queries),
        "correspondence": np.asarray(correspondence(encoder, supports, queries)),
    }
