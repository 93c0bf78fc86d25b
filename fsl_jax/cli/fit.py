"""`fsl-jax fit`."""

import argparse

from fsl_jax.cli.classifying import mention_traits, named_classifier, named_images
from fsl_jax.errors import UserError
from fsl_jax.fewshot.classifier_file import CLASSIFIER
from fsl_jax.fewshot.trust import trust_in
from fsl_jax.outputs import taking_turns
from fsl_jax.report.classifier_text import trust_text


def command(arguments: argparse.Namespace) -> None:
    if not (arguments.support or arguments.classifier):
        raise UserError("Give examples with --support, or a classifier to change with --classifier.")
    if arguments.tune and arguments.classifier:
        raise UserError("--tune needs all the examples' images, which a saved classifier lacks. Give --support alone.")
    examples = named_images(arguments.support, arguments) if arguments.support else None
    CLASSIFIER.require_free(arguments.output, filter(None, [*(examples.files if examples else []), arguments.model]))
    with taking_turns(arguments.output):
        classifier = named_classifier(arguments)
        classifier.tune = arguments.tune
        if examples:
            classifier.partial_fit(examples)
        if arguments.remove_class or arguments.remove_example:
            classifier.remove(classes=arguments.remove_class, examples=arguments.remove_example)
        if arguments.rename:
            classifier.rename(dict(arguments.rename))
        classifier.save(arguments.output)
    mention_traits(classifier)
    print(trust_text(trust_in(classifier.known)))
    encoder = classifier.encoder
    print(f"\nSaved {arguments.output}. Its model was pretrained on {encoder.provenance.pretrained_on}, ", end="")
    print(f"and ran in {encoder.precision} precision.")
