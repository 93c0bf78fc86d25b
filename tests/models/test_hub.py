import os
import re
import socket

import numpy as np
import pytest

from fsl_jax.errors import UserError
from fsl_jax.models.storage import load_encoder
from tests.support import normal, relative_error, start, write_timm_folder

PUBLIC = ["timm/convnext_tiny.fb_in1k", "timm/convnext_atto.d2_in1k", "timm/resnet18.a1_in1k", "facebook/dinov2-small"]


def test_a_local_folder_brings_its_weights_preprocessing_and_provenance(tmp_path):
    tensors = write_timm_folder(tmp_path)
    encoder = load_encoder(tmp_path)
    assert (encoder.card.pretrained_on, encoder.card.image_size, encoder.preprocessing.std) == (
        "ImageNet-1k",
        16,
        (0.25,) * 3,
    )
    assert encoder.query.stages[0].conv.kernel[1, 2, 0, 3] == tensors["stem.0.weight"][3, 0, 1, 2]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"architecture": "convnextv2_atto"}, "'convnextv2_atto' cannot be imported"),
        ({"change": lambda tensors: tensors.pop("head.norm.bias")}, "lacks the tensor query.norm.bias"),
        ({"change": lambda tensors: tensors.update({"stem.0.bias": normal(5)})}, "has shape (5,)"),
        ({"change": lambda tensors: tensors.update({"register_tokens": normal(5)})}, "architecture lacks"),
    ],
)
def test_no_partly_random_model_is_returned(tmp_path, settings, message):
    write_timm_folder(tmp_path, **settings)
    with pytest.raises(UserError, match=re.escape(message)):
        load_encoder(tmp_path)


def test_truncated_weights_are_called_damaged(tmp_path):
    write_timm_folder(tmp_path)
    (tmp_path / "model.safetensors").write_bytes((tmp_path / "model.safetensors").read_bytes()[:-9])
    with pytest.raises(UserError, match="damaged"):
        load_encoder(tmp_path)


def test_an_unreachable_hub_gets_a_message(tmp_path):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        hub = {
            "HF_ENDPOINT": f"http://127.0.0.1:{unanswered.getsockname()[1]}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_OFFLINE": "1",
        }
        process = start("evaluate", "--model=some/model", "--data=glyphs", env=os.environ | hub)
        errors = process.communicate(timeout=120)[1]
    assert process.returncode == 1 and "could not be fetched" in errors and "Traceback" not in errors


def peer_features(model, encoder, pixels):
    import torch

    with torch.no_grad():
        features = model.eval()(torch.tensor(np.array(encoder.normalise(pixels))).permute(0, 3, 1, 2))
    return getattr(features, "pooler_output", features).numpy()


@pytest.mark.hub
@pytest.mark.peers
@pytest.mark.parametrize("name", PUBLIC)
def test_public_weights_give_their_own_librarys_features(name):
    import timm
    import transformers

    encoder = load_encoder(name, precision="float32")
    if name.startswith("timm/"):
        model = timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=0)
    else:
        model = transformers.AutoModel.from_pretrained(name)
    for size in (224, 101):
        pixels = np.random.default_rng(size).random((2, size, size, 3), np.float32)
        assert relative_error(encoder(pixels), peer_features(model, encoder, pixels)) < 1e-4


@pytest.mark.peers
@pytest.mark.parametrize("architecture", ["convnext_small", "resnet50"])
def test_other_depths_import_from_a_folder_that_timm_wrote(tmp_path, architecture):
    import timm
    import torch
    from timm.models._hub import save_for_hf

    torch.manual_seed(0)
    model = timm.create_model(architecture, num_classes=0)
    for parameter in model.parameters():
        if parameter.ndim == 1:  # Layer scales and last norms start at zero, which would hide whole blocks.
            parameter.data.uniform_(0.1, 0.6)
    save_for_hf(model, tmp_path, safe_serialization=True)
    encoder, pixels = (
        load_encoder(tmp_path, precision="float32"),
        np.random.default_rng(0).random((2, 84, 84, 3), np.float32),
    )
    assert relative_error(encoder(pixels), peer_features(model, encoder, pixels)) < 1e-4
