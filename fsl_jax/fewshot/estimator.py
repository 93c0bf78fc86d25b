"""The classifier as a scikit-learn estimator. The commands do without it, as scikit-learn takes a second to import."""

from collections.abc import Sequence
from typing import Any

import safetensors.numpy
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from fsl_jax.data.labelled import LabelledImages
from fsl_jax.errors import UserError
from fsl_jax.fewshot.assessment import assess
from fsl_jax.fewshot.classifier import Classifier
from fsl_jax.fewshot.classifier_file import built_classifier, classifier_bytes
from fsl_jax.fewshot.explanation import Explanation, explanations
from fsl_jax.fewshot.inputs import Images
from fsl_jax.fewshot.suggestions import Suggestion, suggest
from fsl_jax.fewshot.trust import Trust, trust_in
from fsl_jax.models.encoder_file import stored_model


class NotFitted(UserError, NotFittedError):
    pass


class FewShotClassifier(Classifier, ClassifierMixin, TransformerMixin, BaseEstimator):
    __doc__ = Classifier.__doc__
    _not_fitted = NotFitted

    def trust(self) -> Trust:
        """What the examples say of the classifier, when they are held out of it."""
        return trust_in(self.known)

    def evaluate(
        self, images: Images | LabelledImages, labels: Sequence[Any] | None = None, *, wanted_precision: float = 0.95
    ) -> dict[str, Any]:
        """The record that `fsl-jax evaluate --classifier --json` prints."""
        return assess(self, images, labels, wanted_precision)

    def explain(self, images: Images) -> list[Explanation]:
        return list(explanations(self.known, self.answers(images, with_cells=True)))

    def suggest(self, images: Images, count: int = 20) -> list[Suggestion]:
        """The images that are most worth labelling. Before any `fit`, they are typical ones of the pool's groups."""
        return suggest(self, images, count).picks

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.one_d_array, tags.input_tags.string = False, True, True
        tags.transformer_tags.preserves_dtype = []
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """What was learnt is pickled as a saved classifier, so that later versions open it too."""
        state = dict(vars(self))
        if knowledge := state.get("knowledge_"):
            state["knowledge_"] = classifier_bytes(knowledge, {"precision": self.encoder.precision})
            state["model"] = None if self.model is knowledge.reading.encoder else self.model
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if content := state.get("knowledge_"):
            stored = stored_model(safetensors.numpy.load(content), "The pickled classifier")
            self.knowledge_, _ = built_classifier(stored, "The pickled classifier")
            self.model = self.encoder if state["model"] is None else state["model"]
