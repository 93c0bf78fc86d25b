"""`fsl-jax fit`."""

import argparse
from collections import defaultdict

from fsl_jax.console import note
from fsl_jax.data.labelled import LabelledImages
from fsl_jax.errors import UserError
from fsl_jax.fewshot.classifier import DEFAULT_HEAD, DEFAULT_MODEL, FewShotClassifier
from fsl_jax.fewshot.classifier_file import CLASSIFIER
from fsl_jax.outputs import taking_turns
from fsl_jax.report.tables import Table, as_text

MOST_SUSPECTS = 20


def named_examples(arguments: argparse.Namespace) -> LabelledImages | None:
    if not arguments.support:
        return None
    return LabelledImages.open(
        arguments.support, boxes=arguments.boxes, numbering=arguments.numbering, labels=arguments.labels
    )


def fitted_classifier(arguments: argparse.Namespace, examples: LabelledImages | None) -> FewShotClassifier:
    """The saved classifier if one is named, or a new one, with the examples added."""
    framing = arguments.framing.replace("auto", "")
    if arguments.classifier and (arguments.model or arguments.image_size or arguments.head or framing):
        raise UserError(
            "A saved classifier holds its own model and head. Leave out --model, --image-size, --framing and --head."
        )
    if arguments.classifier:
        classifier = FewShotClassifier.load(arguments.classifier)
    else:
        model, head = arguments.model or DEFAULT_MODEL, arguments.head or DEFAULT_HEAD
        classifier = FewShotClassifier(model, head=head, image_size=arguments.image_size, framing=framing or "whole")
    if classifier.head.transductive:
        note(
            f"The head {classifier.head_name} is transductive: each answer depends on the other queries given with it."
        )
    return classifier.partial_fit(examples) if examples else classifier


def _accuracy_table(classifier: FewShotClassifier) -> Table:
    outcomes = defaultdict(list)
    for _, label, guess, _ in classifier.leave_one_out():
        outcomes[label].append(guess == label)
    table = [["class", "examples", "leave-one-out accuracy"]]
    for label in classifier.classes_.tolist():
        right, count = sum(outcomes[label]), len(outcomes[label])
        accuracy = f"{right / count:.0%} ({right} of {count})" if count else "needs a second example"
        table.append([str(label), str(count or 1), accuracy])
    return table


def _suspects(classifier: FewShotClassifier) -> list[str]:
    surest_first = sorted(classifier.leave_one_out(), key=lambda row: -row[-1])
    return [
        f"  {name} is in '{label}' but looks like '{guess}' ({probability:.0%})"
        for name, label, guess, probability in surest_first
        if guess != label and probability > 0.5
    ]


def command(arguments: argparse.Namespace) -> None:
    examples = named_examples(arguments)
    CLASSIFIER.require_free(arguments.output, filter(None, [*(examples.files if examples else []), arguments.model]))
    with taking_turns(arguments.output):
        classifier = fitted_classifier(arguments, examples)
        classifier.save(arguments.output)
    print(as_text(_accuracy_table(classifier)))
    if suspects := _suspects(classifier):
        print("\nThese examples may be mislabelled:", *suspects[:MOST_SUSPECTS], sep="\n")
    print(f"\nSaved {arguments.output}. Its model was pretrained on {classifier.encoder.provenance.pretrained_on}.")
