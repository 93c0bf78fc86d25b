import pytest

from fsl_jax import FewShotClassifier
from tests.support import new_encoder, write_class_folders


@pytest.fixture(scope="session")
def encoder():
    return new_encoder("conv4", 16, widths=(16, 16))


@pytest.fixture
def examples(tmp_path):
    return write_class_folders(tmp_path / "examples", ["fox", "owl", "wolf"], 3)


@pytest.fixture
def saved(encoder, examples, tmp_path):
    FewShotClassifier(encoder).fit(examples).save(tmp_path / "saved")
    return tmp_path / "saved"
