import pytest

from tests.data.forms import ALL_CLASSES, NAMES
from tests.support import class_image, decode


@pytest.fixture(params=["generated", pytest.param("real", marks=pytest.mark.real_data)])
def images(request):
    """Three images of two CIFAR-FS classes from each split: {split: [(class, pixels)]}."""

    def three(name):
        if request.param == "generated":
            return [class_image(ALL_CLASSES.index(name), index, 32) for index in range(3)]
        return [
            decode(path, 32)
            for path in sorted((request.getfixturevalue("real_data") / "cifar100/test" / name).iterdir())[:3]
        ]

    return {split: [(name, pixels) for name in names for pixels in three(name)] for split, names in NAMES.items()}
