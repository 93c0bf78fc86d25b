"""The classifier on sets of real images, with all of a set's classes at once, beside its peers.

Each SET is a folder of class folders. Every draw takes some examples of each class, and asks about all the rest.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

from benchmarks.compare import table_head
from fsl_jax import FewShotClassifier, load_encoder
from fsl_jax.console import stderr
from fsl_jax.data.labelled import LabelledImages
from fsl_jax.fewshot.classifier import DEFAULT_MODEL
from fsl_jax.fewshot.intervals import mean_and_interval
from fsl_jax.fewshot.rates import balanced_rate, calibration_error
from fsl_jax.models.encoder import Encoder

SHOTS = (1, 5, 20)
PEERS = {
    "logistic": lambda: make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
    "1-NN": lambda: make_pipeline(Normalizer(), KNeighborsClassifier(1)),
}
# A figure's title, and its value in one draw.
type Figures = Iterator[tuple[str, float]]


class Domain:
    def __init__(self, folder: str, encoder: Encoder) -> None:
        images = LabelledImages.open(folder)
        self.name, self.encoder = Path(folder).name, encoder
        self.files, self.labels = np.array([str(x.image) for x in images.records()]), np.array(images.labels(()))
        self.others: list[str] = []

    def draw(self, shots: Any, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows of the examples and of the rest. `shots` is one count, or one for each class."""
        rng, classes = np.random.default_rng(seed), np.unique(self.labels)
        members = (rng.permutation(np.flatnonzero(self.labels == name)) for name in classes)
        counts = np.broadcast_to(shots, len(classes))
        examples = np.concatenate([rows[:count] for rows, count in zip(members, counts, strict=True)])
        return examples, np.setdiff1d(np.arange(len(self.labels)), examples)

    def fitted(self, rows: np.ndarray, **settings: Any) -> FewShotClassifier:
        return FewShotClassifier(self.encoder, **settings).fit(self.files[rows], self.labels[rows])

    def accuracy(self, answers: np.ndarray, rows: np.ndarray) -> float:
        return 100 * balanced_rate(answers == self.labels[rows], self.labels[rows]).value

    def scored(self, examples: np.ndarray, rest: np.ndarray, **settings: Any) -> float:
        return self.accuracy(self.fitted(examples, **settings).predict(self.files[rest]), rest)

    @cached_property
    def plain_features(self) -> np.ndarray:
        """The network's own feature of the centre square: for a ViT its class token."""
        ridge = self.fitted(self.draw(1, 0)[0], head="calibrated_ridge", framing="centre")
        return ridge.transform(self.files)[:, : self.encoder.query.width]


def default(domain: Domain, seed: int) -> Figures:
    """The default's balanced accuracy, in which unknown is wrong; its calibration error; and its share of unknown."""
    for shots in SHOTS:
        examples, rest = domain.draw(shots, seed)
        classifier = domain.fitted(examples)
        answers = list(classifier.answers(domain.files[rest]))
        shares = np.array([answer.probabilities for answer in answers])
        is_right = classifier.classes_[shares.argmax(1)] == domain.labels[rest]
        yield f"accuracy, {shots}", domain.accuracy(np.array([answer.label for answer in answers]), rest)
        yield f"calibration, {shots}", 100 * calibration_error(shares.max(1), is_right)
        yield f"own unknown, {shots}", 100 * float(np.mean([answer.is_unknown for answer in answers]))
        if domain.others:
            yield f"others unknown, {shots}", 100 * (classifier.unusualness(domain.others) > 1).mean()


def peers(domain: Domain, seed: int) -> Figures:
    """Balanced accuracy on the centre square: the head calibrated_ridge, and scikit-learn on the plain features."""
    for shots in SHOTS:
        examples, rest = domain.draw(shots, seed)
        yield f"ridge, {shots}", domain.scored(examples, rest, head="calibrated_ridge", framing="centre")
        for name, make in PEERS.items():
            peer = make().fit(domain.plain_features[examples], domain.labels[examples])
            yield f"{name}, {shots}", domain.accuracy(peer.predict(domain.plain_features[rest]), rest)


def imbalance(domain: Domain, seed: int) -> Figures:
    """The recall of a class of 2 examples, beside another of 2 and beside all of that other's, up to 200."""
    rng = np.random.default_rng(seed)
    small, large = (
        rng.permutation(np.flatnonzero(domain.labels == name)) for name in rng.permutation(np.unique(domain.labels))[:2]
    )
    for title, count in (("beside 2", 2), ("beside many", 200)):
        yield title, domain.scored(np.append(small[:2], large[:count]), small[2:])


def interval(domain: Domain, seed: int) -> Figures:
    """How often the interval that `fit` gives holds the accuracy on the rest, to within half an image."""
    for shots in (2, 5, 20):
        examples, rest = domain.draw(shots, seed)
        classifier = domain.fitted(examples)
        expected, found = classifier.trust().accuracy, domain.accuracy(classifier.predict(domain.files[rest]), rest)
        slack = 0.5 / len(rest)
        yield f"holds, {shots}", 100.0 * bool(expected and expected.low - slack <= found / 100 <= expected.high + slack)


def suggestions(domain: Domain, seed: int) -> Figures:
    """From one example of each class, labels are added from a pool of two thirds. The last third is scored."""
    start, rest = domain.draw(1, seed)
    tested, pool = np.split(np.random.default_rng(seed).permutation(rest), [len(rest) // 3])
    picked = [pick.image for pick in domain.fitted(start).suggest(domain.files[pool], 50)]
    added = {
        "50 suggested": np.flatnonzero(np.isin(domain.files, picked)),
        "50 random": pool[:50],
        "75 random": pool[:75],
    }
    for title, rows in added.items():
        yield title, domain.scored(np.append(start, rows), tested)


def one_class(domain: Domain, seed: int) -> Figures:
    """Each class in turn is the normal one, with 16 examples. A sample of the rest is scored."""
    examples, rest = domain.draw(16, seed)
    rest = np.random.default_rng(seed).permutation(rest)[:120]
    for name in np.unique(domain.labels[rest]):
        scores = domain.fitted(examples[domain.labels[examples] == name]).unusualness(domain.files[rest])
        is_other = domain.labels[rest] != name
        yield "AUROC", 100 * roc_auc_score(is_other, scores)
        yield "own unknown", 100 * (scores[~is_other] > 1).mean()
        yield "others unknown", 100 * (scores[is_other] > 1).mean()


def tuning(domain: Domain, seed: int) -> Figures:
    """Balanced accuracy at 20 shots. Each draw takes minutes."""
    for title, tune in (("frozen", False), ("tuned", True)):
        yield title, domain.scored(*domain.draw(20, seed), tune=tune)


TABLES = {table.__name__: table for table in (default, peers, imbalance, interval, suggestions, one_class, tuning)}


def print_table(table: Callable[[Domain, int], Figures], domains: list[Domain], draws: int) -> None:
    """In percent, with 95% intervals over the draws."""
    means: dict[str, list[tuple[float, float]]] = {}
    for domain in domains:
        columns: dict[str, list[float]] = {}
        for title, value in (figure for seed in range(draws) for figure in table(domain, seed)):
            columns.setdefault(title, []).append(value)
        if not means:
            print(f"\n{table.__doc__}\n\n{table_head(['set', *columns])}")
        for title, values in columns.items():
            means.setdefault(title, []).append(mean_and_interval(np.array(values)))
        _print_row(domain.name, [found[-1] for found in means.values()])
    by_title = (np.array(found).T for found in means.values())
    _print_row("mean", [(values.mean(), np.linalg.norm(widths) / len(widths)) for values, widths in by_title])


def _print_row(name: str, cells: list[Any]) -> None:
    print(f"| {name} | {' | '.join(f'{mean:.1f} ± {width:.1f}' for mean, width in cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.domains", description=__doc__)
    parser.add_argument("sets", nargs="+", metavar="SET")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES)[:-2])
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--image-size", type=int)
    parser.add_argument("--draws", type=int, default=10)
    arguments = parser.parse_args()
    stderr.quiet = True
    encoder = load_encoder(arguments.model, image_size=arguments.image_size, precision=arguments.precision)
    domains = [Domain(folder, encoder) for folder in arguments.sets]
    for domain in domains:
        domain.others = [file for other in domains if other is not domain for file in other.files[::15]]
    for name in arguments.tables:
        print_table(TABLES[name], domains, arguments.draws)


if __name__ == "__main__":
    main()
