import os
from pathlib import Path

import jax
import pytest

from fsl_jax.cli import execute
from fsl_jax.ops import traced_for
from tests.support import write_class_folders

# Enough for the sharding tests. Every other test sees the first alone, through the `one_device` fixture.
jax.config.update("jax_num_cpu_devices", 8)
# The suite's time goes on compiling tiny programs, so XLA is told to hurry, here and in the processes it starts.
jax.config.update("jax_disable_most_optimizations", True)
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
# lightly would otherwise ask its server for news on import.
os.environ["LIGHTLY_DID_VERSION_CHECK"] = "True"


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Keeps tests out of the user's cache, and lets them share compiled programs."""
    folder = tmp_path_factory.mktemp("cache")
    os.environ["FSL_JAX_CACHE"] = str(folder)
    jax.config.update("jax_compilation_cache_dir", str(folder / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@pytest.fixture(scope="session")
def all_devices():
    return jax.devices("cpu")


@pytest.fixture(scope="session", autouse=True)
def one_device(all_devices):
    with pytest.MonkeyPatch.context() as patch:
        first = jax.devices()[:1]
        devices = jax.devices
        patch.setattr(jax, "devices", lambda backend=None: devices(backend) if backend else first)
        patch.setattr(jax, "device_count", lambda backend=None: 1)
        yield


@pytest.fixture
def full_precision():
    """By default, a GPU rounds a product's float32 operands."""
    with jax.default_matmul_precision("highest"):
        yield


@pytest.fixture
def as_on_a_cpu():
    with traced_for("cpu"):
        yield


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    """16 classes of 24 images, each class a colour."""
    return write_class_folders(tmp_path_factory.mktemp("data") / "colours", classes=16, images=24)


@pytest.fixture
def cli(capsys):
    """Runs a command in this process. Returns standard output, or standard error when it is meant to fail."""

    def run(*words, status=0):
        capsys.readouterr()
        returned = execute([str(word) for word in words])
        output = capsys.readouterr()
        assert returned == status, output.err
        return output.err if status else output.out

    return run


@pytest.fixture(scope="session")
def real_data():
    if "FSL_JAX_TEST_DATA" not in os.environ:
        pytest.skip("FSL_JAX_TEST_DATA names no folder with cifar100/ and photos/")
    return Path(os.environ["FSL_JAX_TEST_DATA"])
