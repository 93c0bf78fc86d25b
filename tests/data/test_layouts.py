"""Folders, tables and archives as people have them, each with the examples that it holds."""

import io
import json
import tarfile
import zipfile
import zlib

import inflate64
import numpy as np
import pytest

from fsl_jax.data.dataset import open_dataset
from fsl_jax.data.labelled import LabelledImages
from fsl_jax.data.readers import archives, image_files
from fsl_jax.errors import UserError
from tests.data.forms import png, put

IMAGE = png(np.zeros((4, 4, 3), np.uint8))


def labels_of(root, images, tables=None, **options):
    for name in images.split():
        put(root / f"{name}.png", IMAGE)
    for name, content in (tables or {}).items():
        put(root / name, content)
    return " ".join(sorted(LabelledImages.open(root, **options).labels()))


JSON_LINES = "".join(json.dumps({"file_name": f"{n}.png", "label": label}) + "\n" for n, label in enumerate("abb"))
LAYOUTS = {
    "splits": ("train/a/0 valid/b/0 test/b/1", {}),
    "spelt otherwise": ("Training_Set/a/0 Training_Set/b/0 Test-Images/b/1", {}),
    "unlabelled test": ("train/a/0 train/b/0 train/b/1 test/7 test/8", {}),
    "splits in classes": ("a/train/0 b/train/0 b/test/1", {}),
    "mvtec": ("train/b/0 test/b/0 test/a/0 ground_truth/a/0_mask", {}),
    "hub jsonl": ("train/0 train/1 train/2", {"train/metadata.jsonl": JSON_LINES}),
    "hub csv": ("0 1 2", {"metadata.csv": "file_name,text,label\n0.png,x,a\n1.png,y,b\n2.png,z,b"}),
    "roboflow": (
        "train/0 train/1 valid/2",
        {
            "train/_classes.csv": "filename, a, b\n0.png, 1, 0\n1.png, 0, 1",
            "valid/_classes.csv": "filename, a, b\n2.png, 0, 1",
        },
    ),
    "kaggle": (
        "train/x0 train/x1 train/x2 test/x3",
        {"labels.csv": "id,breed\nx0,a\nx1,b\nx2,b", "sample_submission.csv": "id,breed\nx3,a"},
    ),
    "unlabelled table": (
        "images/0 images/1 images/2 images/3",
        {"train.csv": "image,label\n0.png,a\n1.png,b\n2.png,b", "test.csv": "image\n3.png"},
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_gives_its_examples_and_says_what_was_read(layout, tmp_path, capsys):
    assert labels_of(tmp_path, *LAYOUTS[layout]) == "a b b"
    assert "3 images of 2 classes (a 1, b 2)" in capsys.readouterr().err
    assert open_dataset("folder", str(tmp_path), side=4, resplit=True).store.classes == ("a", "b")


def test_classes_may_be_called_as_splits_and_masks_are(tmp_path):
    assert labels_of(tmp_path, "train/0 bus/0 masks/0") == "bus masks train"


def test_two_levels_are_omniglots_classes_or_else_a_question(tmp_path):
    assert labels_of(tmp_path / "o", "G/character01/0 G/character02/0 L/character01/0").count("/character0") == 3
    nested = "a/day/0 a/night/0 b/day/0"
    with pytest.raises(UserError, match="--labels=folders"):
        labels_of(tmp_path / "n", nested)
    assert labels_of(tmp_path / "n", nested, labels="folders") == "a a b"
    assert labels_of(tmp_path / "n", nested, labels="subfolders") == "a/day a/night b/day"
    assert not open_dataset("folder", str(tmp_path / "n"), side=4, labels="none").labelled


def test_a_flag_chooses_among_a_tables_columns(tmp_path):
    table = {"t.csv": "id,colour,shape\n0,r,o\n1,r,x\n2,g,o\n3,g,x"}
    with pytest.raises(UserError, match=r"\(colour, shape\), add --labels"):
        labels_of(tmp_path, "0 1 2 3", table)
    assert labels_of(tmp_path, "", labels="shape") == "o o x x"


@pytest.mark.parametrize(("encoding", "names"), [("gbk", ["划痕", "正常"]), ("cp1251", ["лиса", "волк"])])
def test_a_table_in_a_legacy_encoding_is_never_garbled(encoding, names, tmp_path):
    table = "path,label\n0.png,{}\n1.png,{}\n".format(*names).encode(encoding)
    with pytest.raises(UserError, match="Save it as UTF-8"):
        labels_of(tmp_path, "0 1", {"t.csv": table})


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("utf-8", ["café", "thé"]),
        ("gbk", ["表面有划痕的零件", "没有问题的正常零件"]),
        ("cp866", ["рыжая лисица", "серый волк"]),
    ],
)
def test_a_zip_that_does_not_state_its_encoding_keeps_its_names(encoding, names, tmp_path):
    stand_ins = {letter * len(name.encode(encoding)): name for letter, name in zip("QZ", names, strict=True)}
    with zipfile.ZipFile(content := io.BytesIO(), "w") as zipped:
        for name in stand_ins:
            zipped.writestr(f"{name}/0.png", IMAGE)
    content = content.getvalue()
    for stand_in, name in stand_ins.items():
        content = content.replace(stand_in.encode(), name.encode(encoding))
    put(tmp_path / "data.zip", content)
    assert sorted(LabelledImages.open(tmp_path / "data.zip").labels()) == sorted(names)


def test_a_deflate64_zip_serves_as_a_folder_of_queries(tmp_path):
    deflater = inflate64.Deflater()
    with zipfile.ZipFile(tmp_path / "big.zip", "w") as zipped:
        zipped.writestr("a/0.png", deflater.deflate(IMAGE) + deflater.flush())
        member = zipped.infolist()[0]
        member.compress_type, member.file_size, member.CRC = 9, len(IMAGE), zlib.crc32(IMAGE)
    (file,) = image_files(tmp_path / "big.zip")
    with open(file, "rb") as opened:
        assert (str(file), opened.read()) == (str(tmp_path / "big.zip/a/0.png"), IMAGE)


@pytest.mark.parametrize("name", ["data.zip", "data.tar.gz"])
def test_an_archive_that_would_grow_past_the_limit_is_refused_before_it_is_unpacked(name, tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED", 10**5)
    monkeypatch.setenv("FSL_JAX_CACHE", str(tmp_path / "cache"))
    put(tmp_path / "0.png", bytes(10**6))
    with zipfile.ZipFile(tmp_path / "data.zip", "w", zipfile.ZIP_DEFLATED) as zipped:
        zipped.write(tmp_path / "0.png", "a/0.png")
    with tarfile.open(tmp_path / "data.tar.gz", "w:gz") as tar:
        tar.add(tmp_path / "0.png", "a/0.png")
    with pytest.raises(UserError, match="would unpack to more than"):
        LabelledImages.open(tmp_path / name)
    assert not any((tmp_path / "cache").rglob("*.png"))
