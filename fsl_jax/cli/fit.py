"""`fsl-jax fit`."""

import argparse
from collections import defaultdict

from fsl_jax.errors import UserError
from fsl_jax.fewshot.classifier import CLASSIFIER, DEFAULT_MODEL, FewShotClassifier
from fsl_jax.fewshot.inputs import labelled_files
from fsl_jax.outputs import taking_turns
from fsl_jax.report.tables import as_text

MOST_SUSPECTS = 20


def fitted_classifier(arguments: argparse.Namespace, files: list[str], labels: list[str]) -> FewShotClassifier:
    """The saved classifier if one is named, or a new one, with the examples of --support added."""
    if arguments.classifier and (arguments.model or arguments.image_size):
        raise UserError("A saved classifier holds its own model. Leave out --model and --image-size.")
    if arguments.classifier:
        classifier = FewShotClassifier.load(arguments.classifier)
    else:
        classifier = FewShotClassifier(arguments.model or DEFAULT_MODEL, image_size=arguments.image_size)
    return classifier.partial_fit(files, labels) if arguments.support else classifier


def command(arguments: argparse.Namespace) -> None:
    files, labels = labelled_files(arguments.support)
    CLASSIFIER.require_free(arguments.output, filter(None, [*files, arguments.model]))
    with taking_turns(arguments.output):
        classifier = fitted_classifier(arguments, files, labels)
        classifier.save(arguments.output)

    outcomes, suspects = defaultdict(list), []
    for name, label, guess, probability in classifier.leave_one_out():
        outcomes[label].append(guess == label)
        if guess != label and probability > 0.5:
            suspects.append((probability, f"  {name} is in '{label}' but looks like '{guess}' ({probability:.0%})"))
    table = [["class", "examples", "leave-one-out accuracy"]]
    for label in classifier.classes_.tolist():
        right = outcomes[label]
        accuracy = (
            f"{sum(right) / len(right):.0%} ({sum(right)} of {len(right)})" if right else "needs a second example"
        )
        table.append([str(label), str(len(right) or 1), accuracy])
    print(as_text(table))
    if suspects:
        print(
            "\nThese examples may be mislabelled:",
            *(line for _, line in sorted(suspects)[::-1][:MOST_SUSPECTS]),
            sep="\n",
        )
    print(f"\nSaved {arguments.output}. Its model was pretrained on {classifier.encoder.card.pretrained_on}.")
