import json
import os
import re
import socket

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

from fsl_jax.errors import UserError
from fsl_jax.models.storage import load_encoder
from tests.support import normal, relative_error, start, write_class_folders, write_timm_folder

PUBLIC = ["timm/convnext_tiny.fb_in1k", "timm/convnext_atto.d2_in1k", "timm/resnet18.a1_in1k", "facebook/dinov2-small"]
PUBLIC += ["google/vit-base-patch16-224", "microsoft/resnet-50"]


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
        ({"architecture": "swin_tiny"}, "'swin_tiny' cannot be imported"),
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


def test_a_pinned_revision_comes_from_the_hubs_cache_in_shards_of_bfloat16(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    (folder := tmp_path / "models--some--model/snapshots" / ("a" * 40)).mkdir(parents=True)
    tensors = {name: tensor.astype(jnp.bfloat16) for name, tensor in write_timm_folder(folder).items()}
    (folder / "model.safetensors").unlink()
    files = {name: f"part{len(name) % 2}.safetensors" for name in tensors}
    for file in set(files.values()):
        safetensors.numpy.save_file({name: tensors[name] for name in files if files[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    kernel = load_encoder(f"some/model@{'a' * 40}").query.stages[0].conv.kernel
    assert kernel[1, 2, 0, 3] == float(tensors["stem.0.weight"][3, 0, 1, 2])


def peer_features(model, encoder, pixels):
    import torch

    with torch.no_grad():
        inputs = torch.tensor(np.array(encoder.normalise(pixels))).permute(0, 3, 1, 2)
        kind = getattr(getattr(model.eval(), "config", None), "model_type", "")
        options = {"interpolate_pos_encoding": True} if kind.startswith(("vit", "deit", "clip", "siglip")) else {}
        found = getattr(model, "get_image_features", model)(inputs, **options)
    if kind in ("vit", "deit"):  # Their pooler is a layer that is never trained.
        return found.last_hidden_state[:, 0].numpy()
    return getattr(found, "image_embeds", getattr(found, "pooler_output", found)).flatten(1).numpy()


def shaken(model):
    """Layer scales and last norms start at zero, which would hide whole blocks."""
    for parameter in model.parameters():
        if parameter.squeeze().ndim == 1:
            parameter.data.uniform_(0.1, 0.6)
    return model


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


def assert_same_features(folder, model, sizes):
    encoder = load_encoder(folder, precision="float32")
    for size in sizes:
        pixels = np.random.default_rng(0).random((2, size, size, 3), np.float32)
        assert (
            relative_error(jax.jit(lambda net, x: net(x))(encoder, pixels), peer_features(model, encoder, pixels))
            < 1e-4
        )
    return encoder


SMALL_TIMM = dict(embed_dim=24, depth=2, num_heads=2, img_size=112, dynamic_img_size=True)


@pytest.mark.peers
@pytest.mark.parametrize(
    ("architecture", "arguments"),
    [
        ("convnext_small", {"dims": (8, 16, 16, 32)}),
        ("convnextv2_atto", {}),
        ("resnet50", {}),
        ("vit_small_patch16_224", SMALL_TIMM),
        ("vit_base_patch16_224", SMALL_TIMM | {"global_pool": "avg"}),
        ("vit_small_patch14_reg4_dinov2", SMALL_TIMM),
        ("vit_base_patch16_clip_quickgelu_224", SMALL_TIMM),
        ("deit_tiny_distilled_patch16_224", SMALL_TIMM),
        ("deit3_small_patch16_224", SMALL_TIMM),
    ],
)
def test_a_folder_that_timm_wrote(tmp_path, architecture, arguments):
    import timm
    import torch
    from timm.models._hub import save_for_hf

    torch.manual_seed(0)
    model = shaken(timm.create_model(architecture, **arguments))
    save_for_hf(model, tmp_path, model_args=arguments, safe_serialization=True)
    model.reset_classifier(0)
    assert_same_features(tmp_path, model, [112, 224] if "depth" in arguments else [84])


SMALL = dict(hidden_size=16, num_hidden_layers=2, num_attention_heads=2, image_size=24, patch_size=4)
WITH_TEXT = dict(vision_config=SMALL, text_config=dict(hidden_size=8, num_hidden_layers=1, num_attention_heads=1))
STAGES = dict(depths=[1, 2], hidden_sizes=[16, 32], num_stages=2)


@pytest.mark.peers
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("ViTModel", SMALL),
        ("DeiTModel", SMALL),
        ("Dinov2Model", SMALL | {"use_swiglu_ffn": True}),
        ("Dinov2WithRegistersModel", SMALL),
        ("CLIPModel", WITH_TEXT),
        ("CLIPVisionModel", SMALL),
        ("CLIPVisionModelWithProjection", SMALL),
        ("SiglipModel", WITH_TEXT),
        ("SiglipVisionModel", SMALL),
        ("ResNetModel", STAGES | {"layer_type": "basic"}),
        ("ConvNextModel", STAGES),
        ("ConvNextV2Model", STAGES),
    ],
)
def test_a_folder_that_transformers_wrote_serves_the_classifier_too(tmp_path, kind, settings, cli):
    import torch
    import transformers

    torch.manual_seed(0)
    model = getattr(transformers, kind)
    model = shaken(model(model.config_class(**settings)))
    model.save_pretrained(tmp_path / "model", max_shard_size="200kB")
    transformers.ViTImageProcessor(size=20, image_mean=[0.3] * 3).save_pretrained(tmp_path / "model")
    encoder = assert_same_features(tmp_path / "model", model, [24, 16])
    assert (encoder.image_size, encoder.preprocessing.mean) == (20, pytest.approx([0.3] * 3))
    cli(
        "fit",
        "--model",
        tmp_path / "model",
        "--support",
        write_class_folders(tmp_path / "x", 2, 2),
        "--output",
        tmp_path / "saved",
    )
    cli("export", tmp_path / "saved", "--output", tmp_path / "model.onnx")
