"""Accuracy and calibration of the classifier's head and its rivals, on DINOv2-S.

python -m benchmarks.default_head cifar_fs --split val --images-per-class 30
"""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np

from fsl_jax import FewShotClassifier
from fsl_jax.data.dataset import open_dataset
from fsl_jax.data.samplers import EpisodeShape
from fsl_jax.fewshot.embedding import Features, embed_split
from fsl_jax.fewshot.episodes import Episodes, draw_episodes, mean_and_interval, score
from fsl_jax.fewshot.linear import fit_linear_head


def calibration_error(confidences: np.ndarray, right: np.ndarray) -> float:
    """The expected calibration error in percent, over 15 equal bins."""
    bins = np.minimum(confidences * 15, 14).astype(int).ravel()
    return 100 * np.abs(np.bincount(bins, (confidences - right).ravel())).sum() / right.size


def cell(right: np.ndarray) -> str:
    return "{:.2f} ± {:.2f}".format(*mean_and_interval(100 * right.mean(1)))


def standard(features: np.ndarray, head: str, episodes: Episodes) -> str:
    return cell(score(Features(features, features), episodes, head).predictions == episodes.answers)


def default(features: np.ndarray, episodes: Episodes) -> str:
    labels = np.repeat(np.arange(episodes.shape.way), episodes.shape.shot)
    pairs = zip(episodes.support, episodes.queries, strict=True)
    found = np.array([fit_linear_head(features[s], labels).probabilities(features[q]) for s, q in pairs])
    right = found.argmax(-1) == episodes.answers
    return f"{cell(right)}, ECE {calibration_error(found.max(-1), right):.1f}"


def compare(features: np.ndarray, labels: np.ndarray, count: int) -> None:
    token = features[:, : features.shape[1] // 2]
    rivals: dict[str, Callable[[Episodes], str]] = {
        **{f"{head}, class token": partial(standard, token, head) for head in ("prototype", "cosine")},
        **{head: partial(standard, features, head) for head in ("prototype", "cosine", "simpleshot", "logistic")},
        "default, class token": partial(default, token),
        "default": partial(default, features),
    }
    queries = min(15, int(np.bincount(labels).min()) - 5)
    drawn = [draw_episodes(labels, EpisodeShape(5, shot, queries), count, 0) for shot in (1, 5)]
    print("| head | 1-shot | 5-shot |\n|---|---|---|")
    for name, rival in rivals.items():
        print(f"| {name} | {' | '.join(map(rival, drawn))} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.default_head", description=__doc__)
    parser.add_argument("data", help="a dataset's name")
    parser.add_argument("--from", dest="source", default="")
    parser.add_argument("--split", default="val")
    parser.add_argument("--images-per-class", type=int, default=30)
    parser.add_argument("--episodes", type=int, default=2000)
    arguments = parser.parse_args()
    dataset = open_dataset(arguments.data, arguments.source, side=32)
    split = dataset.splits[arguments.split].at_most(arguments.images_per_class)
    compare(embed_split(FewShotClassifier().encoder, split).query, split.labels, arguments.episodes)


if __name__ == "__main__":
    main()
