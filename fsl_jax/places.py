"""An order within each class, by which images are sliced, sampled and held out."""

import numpy as np


def places_in_class(labels: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Each row's place among those of its label, from 0, by rising `keys`. Equal keys keep their order."""
    order = np.lexsort((keys, labels))
    return np.argsort(order) - np.searchsorted(labels[order], labels)
