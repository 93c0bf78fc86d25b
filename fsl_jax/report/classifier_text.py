"""What is known of a classifier's accuracy, in words and tables."""

from collections.abc import Sequence
from typing import Any

from fsl_jax.fewshot.rates import Rate
from fsl_jax.fewshot.trust import Trust
from fsl_jax.report.tables import Table, as_text

MOST_LINES = 20


def _section(title: str, lines: Sequence[str], most: int = MOST_LINES) -> list[str]:
    rest = [f"and {len(lines) - most:,} more"] * (len(lines) > most)
    return ["\n  ".join([title, *lines[:most], *rest])] if lines else []


def _confused(confusions: Sequence[Sequence[Any]]) -> list[str]:
    return _section("Most often confused:", [f"'{a}' taken for '{b}': {count:,}" for a, b, count in confusions], 5)


def _outlook(trust: Trust) -> str:
    if len(trust.classes) == 1:
        return "To check it, give `fsl-jax evaluate --classifier` new images of this class and of others."
    if trust.accuracy is None:
        return "The accuracy cannot be estimated until a class has a second example. More examples are likely to help."
    expected = f"Expect a balanced accuracy of {trust.accuracy} on new images like these, with its 95% interval."
    halved = f" With half of the examples it was {trust.accuracy_with_half:.0%}." if trust.accuracy_with_half else ""
    advice = (
        "are likely to help; `fsl-jax suggest` picks them" if trust.more_would_help else "are unlikely to gain much"
    )
    return f"{expected}{halved}\nMore examples {advice}."


def trust_text(trust: Trust) -> str:
    table = [["class", "examples", "held-out accuracy"]]
    for label, size, checked, right in trust.classes:
        unchecked = "needs a second example" if size == 1 else "not checked"
        table.append([str(label), str(size), f"{right / checked:.0%} ({right} of {checked})" if checked else unchecked])
    suspects = [f"{name} is in '{a}' but looks like '{b}' ({chance:.0%})" for name, a, b, chance in trust.suspects]
    parts = [as_text(table), *_confused(trust.confusions), *_section("These examples may be mislabelled:", suspects)]
    parts += _section("These look like copies of each other:", [" and ".join(pair) for pair in trust.duplicates])
    return "\n\n".join([*parts, _outlook(trust)])


def _rate(entry: dict[str, float] | None) -> str:
    return str(Rate(**entry)) if entry else "none"


def class_table(record: dict[str, Any]) -> Table:
    rows = ([c["name"], f"{c['images']:,}", _rate(c["precision"]), _rate(c["recall"])] for c in record["classes"])
    return [["class", "images", "precision", "recall"], *rows]


def findings(record: dict[str, Any]) -> list[str]:
    lines, others, wanted = [], record["other_classes"], record["wanted_precision"]
    if seen := record["among_examples"]["images"]:
        lines.append(f"{seen:,} images are among the examples, or copies of them, and are left out.")
    if record["images"]:
        lines.append(
            f"On {record['images']:,} images: accuracy {_rate(record['accuracy'])}, balanced accuracy "
            f"{_rate(record['balanced_accuracy'])}. Unknown, which counts as wrong: {record['unknown']['value']:.1%}."
        )
    if others["images"]:
        auroc = "" if others["auroc"] is None else f" AUROC of their unusualness: {others['auroc']:.3f}."
        lines.append(
            f"Of {others['images']:,} images of classes that it lacks, such as '{others['names'][0]}', "
            f"{_rate(others['unknown'])} are answered unknown.{auroc}"
        )
    if record["calibration"]:
        lines.append(f"Its probabilities are off by {100 * record['calibration']['error']:.1f} points on average.")
    if found := record["threshold"]:
        lines.append(
            f"For a precision of {wanted:.0%}, --threshold {found['threshold']:.4f} answers {found['answered']:.1%} of "
            f"the images, and {_rate(found['precision'])} of those answers are right. It was chosen on these images."
        )
    else:
        lines.append(f"No threshold reaches a precision of {wanted:.0%}.")
    pretraining = f"The model was pretrained on {record['pretrained_on']}, and ran in {record['precision']} precision."
    return [*lines, f"Intervals are 95%. {pretraining}"]


def assessment_text(record: dict[str, Any]) -> str:
    return "\n\n".join([as_text(class_table(record)), *_confused(record["confusions"]), "\n".join(findings(record))])
