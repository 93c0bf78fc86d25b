"""The report's plots, each returned as a data URI."""

import io
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from fsl_jax.report.html import data_uri

CURVES = {
    "loss": "Loss",
    "val_accuracy": "Validation accuracy, mean over shots (%)",
    "images_per_second": "Images a second",
    "learning_rate": "Learning rate",
    "val_spread": "Embedding spread",
    "val_tower_agreement": "Cosine between the towers",
}


def _finish(figure: Figure) -> str:
    for text in figure.findobj(matplotlib.text.Text):
        text.set_parse_math(False)  # A class or run may have dollar signs in its name.
    content = io.BytesIO()
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # About letters that the font lacks.
        figure.savefig(content, format="png", dpi=110, bbox_inches="tight")
    return data_uri(content.getvalue())


def curves(logs: dict[str, list[dict[str, Any]]]) -> list[tuple[str, str]]:
    """A titled plot for each metric, with a line for each run. Stages' losses differ in kind, so each has its own."""
    plots: dict[str, dict[str, list[tuple[int, float]]]] = {}
    for metric, title in CURVES.items():
        for run, lines in logs.items():
            for line in lines:
                if line.get(metric) is not None:
                    heading = f"{title}: {line['stage']}" if metric == "loss" else title
                    plots.setdefault(heading, {}).setdefault(run, []).append((line["step"], line[metric]))
    drawn = []
    for heading, runs in plots.items():
        figure = Figure((4.2, 2.6))
        axes = figure.subplots(subplot_kw={"xlabel": "step"})
        handles = [
            axes.plot(*zip(*points, strict=True), marker="." * (len(points) < 30), color=f"C{list(logs).index(run)}")[0]
            for run, points in runs.items()
        ]
        axes.grid(alpha=0.3)
        axes.ticklabel_format(useOffset=False)
        if len(logs) > 1:
            axes.legend(handles, list(runs), fontsize="x-small")
        drawn.append((heading, _finish(figure)))
    return drawn


def confusion(counts: np.ndarray, classes: Sequence[str]) -> str:
    side = min(14, 2.5 + 0.16 * len(classes))
    figure = Figure((side, side))
    axes = figure.subplots(subplot_kw={"xlabel": "predicted", "ylabel": "true"})
    shares = 100 * counts / np.maximum(counts.sum(1, keepdims=True), 1)
    # The diagonal is left out, or it would use up the colour scale.
    shown = axes.imshow(np.where(np.eye(len(classes)), np.nan, shares), cmap="Reds", vmin=0)
    size = min(8, 45 * side / len(classes))
    axes.set_xticks(range(len(classes)), classes, rotation=90, fontsize=size)
    axes.set_yticks(range(len(classes)), classes, fontsize=size)
    figure.colorbar(shown, shrink=0.6, label="% of the true class's queries")
    return _finish(figure)


def embedding(features: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> str:
    """Mask Mixup paper, Figure 4: t-SNE of some test classes' features."""
    from sklearn.manifold import TSNE

    tsne = TSNE(
        perplexity=min(30, (len(features) - 1) / 3), metric="cosine", init="random", max_iter=500, random_state=0
    )
    points, figure = tsne.fit_transform(features), Figure((5, 5))
    axes = figure.subplots(subplot_kw={"xticks": [], "yticks": []})
    handles = [
        axes.scatter(points[labels == label, 0], points[labels == label, 1], s=10) for label in np.unique(labels)
    ]
    axes.legend(handles, [classes[label] for label in np.unique(labels)], fontsize="small", bbox_to_anchor=(1, 1))
    return _finish(figure)


def overlay(image: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """An image under a coarse map, stretched from blue at its lowest to red at its highest."""
    heat = (heat - heat.min()) / max(np.ptp(heat), 1e-12)
    smooth = np.asarray(Image.fromarray(heat).resize(image.shape[1::-1], Image.Resampling.BILINEAR))
    return image // 2 + matplotlib.colormaps["turbo"](smooth, bytes=True)[..., :3] // 2
