import dataclasses

import numpy as np
import pytest

from fsl_jax.activations import patches
from fsl_jax.data.dataset import open_dataset
from fsl_jax.errors import UserError
from fsl_jax.fewshot import embedding
from fsl_jax.fewshot.record import overlap
from fsl_jax.models.description import Provenance
from tests.support import new_encoder


@pytest.mark.parametrize(
    ("provenance", "traits", "warning"),
    [
        (Provenance(), dict(from_imagenet=True), None),
        (Provenance(("a web crawl",), saw_imagenet=True), dict(from_imagenet=True), "are ImageNet's"),
        (Provenance(("not ImageNet",)), dict(from_imagenet=True), "may overlap"),
        (Provenance(("ImageNet-1k",), saw_imagenet=True), dict(name="own data (my_imagenet)"), "may overlap"),
        (Provenance(("ImageNet-1k",), saw_imagenet=True), dict(generated=True), None),
    ],
)
def test_the_warning_follows_what_the_weights_and_the_data_are_and_not_their_names(
    folders, provenance, traits, warning
):
    dataset = dataclasses.replace(open_dataset("folder", str(folders), side=16), **traits)
    assert [warning in reason for reason in overlap(provenance, dataset, dataset.splits["test"])] == [True] * bool(
        warning
    )


@pytest.mark.parametrize(
    ("trained_classes", "warning"),
    [
        (["class00"], None),
        (["CLASS_{}"], "At least 1 of the 5"),
        (["000", "001"], "is unknown"),
        (["n01532829"], "is unknown"),
        ([], "is unknown"),
    ],
)
def test_overlap_with_the_training_classes_is_found_or_called_unknown(folders, trained_classes, warning):
    dataset = open_dataset("folder", str(folders), side=16)
    test = dataset.splits["test"]
    names = [
        name.format(test.classes[0][-2:]).replace("class00", dataset.splits["train"].classes[0])
        for name in trained_classes
    ]
    reasons = overlap(Provenance().after_training("other", names), dataset, test)
    assert [warning in reason for reason in reasons] == [True] * bool(warning)


def test_features_past_the_limit_are_refused(monkeypatch):
    monkeypatch.setattr(embedding, "MOST_FEATURE_BYTES", 1000)
    with pytest.raises(UserError, match="Embed fewer"):
        embedding.embed_rows(
            new_encoder("conv4", 8, widths=(4,)), np.zeros((5, 8, 8, 3), np.uint8), np.arange(5), reads=patches
        )
