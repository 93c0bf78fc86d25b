"""The same images, written in each form that datasets circulate in, must come back the same."""

import hashlib
import http.server
import os
import pickle
import shutil
import threading
from functools import partial

import numpy as np
import pytest

from fsl_jax.data import benchmarks
from fsl_jax.data.dataset import open_dataset
from fsl_jax.data.download import download
from fsl_jax.data.labelled import LabelledImages
from fsl_jax.errors import UserError
from tests.data.forms import ALL_CLASSES, FORMS, archive, cub, png, put
from tests.support import class_image, decode, write_class_folders


def assert_holds(dataset, images):
    for name, split in dataset.splits.items():
        found = [
            (split.classes[label], split.images[row].tobytes())
            for row, label in zip(split.rows, split.labels, strict=True)
        ]
        assert sorted(found) == sorted((label, pixels.tobytes()) for label, pixels in images[name])


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_pixels_classes_and_splits(tmp_path, images, form, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    path = FORMS[form](tmp_path, images) or tmp_path
    assert_holds(open_dataset("cifar_fs", str(path), side=32), images)
    if form not in ("class_folders", "metaoptnet", "cifar_python", "cub"):  # The others name their own splits.
        assert_holds(open_dataset("folder", str(path), side=32), images)

    store, examples = open_dataset("folder", str(path), side=32).store, LabelledImages.open(path)
    assert examples.labels() == [store.classes[label] for label in store.labels]
    np.testing.assert_array_equal([decode(record.image, 32) for record in examples.records()], store.images)


def test_cub_is_cropped_to_its_boxes_on_request(tmp_path, images):
    cub(tmp_path, images, margin=5)
    assert_holds(open_dataset("cifar_fs", str(tmp_path), side=32, boxes=True), images)


def test_ravis_names_are_ranks_in_imagenets_folders(tmp_path):
    for number in (9, 10, 100):
        put(tmp_path / "n01532829" / f"n01532829_{number}.JPEG", png(np.full((4, 4, 3), number, np.uint8)))
    put(tmp_path / "train.csv", "filename,label\nn0153282900000003.jpg,n01532829\nn0153282900000001.jpg,n01532829\n")
    assert open_dataset("folder", str(tmp_path), side=4).store.images[:, 0, 0, 0].tolist() == [100, 9]


CLEAN = "path,label\nphotos/a/1.png,café\nphotos/b/1.png,tea\nphotos/b/2.png,tea\n"


def read_table(root, content):
    for value, file in enumerate(("a/1", "b/1", "b/2")):
        put(root / "photos" / f"{file}.png", png(np.full((4, 4, 3), value, np.uint8)))
    put(root / "labels.csv", content)
    store = open_dataset("folder", str(root), side=4).store
    return [
        (int(image[0, 0, 0]), store.classes[label]) for image, label in zip(store.images, store.labels, strict=True)
    ]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("path,label", "File Name , CLASS"),
        CLEAN.replace("\n", ",note\n"),
        CLEAN.replace("\n", "\n\n,\n"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("photos/", "C:\\Users\\me\\Photos\\").replace(".png", ".PNG"),
        "My photos, spring\n\n" + CLEAN,
        CLEAN + "photos/b/2.png,tea\n",
    ],
)
def test_a_table_reads_alike_however_it_was_saved(tmp_path, content):
    assert read_table(tmp_path, content) == [(0, "café"), (1, "tea"), (2, "tea")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "photos/a/2.png,tea\n", "line 5: 'photos/a/2.png' is not among the images"),
        ("path,label\n1.png,tea\n", "matches 2 images"),
        (CLEAN + "photos/b/2.png,milk\n", "labelled both 'tea' and 'milk'"),
        ("path,label\nphotos/b/2.png,\n", "has no label"),
        (CLEAN.removeprefix("path,label\n"), "needs a header"),
    ],
)
def test_an_unclear_table_gets_a_message(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read_table(tmp_path, content)


def numbered_pickles(root, *numbers):
    for seed, (split, labels) in enumerate(zip(("train", "val", "test"), numbers, strict=True)):
        pixels = np.array([class_image(label, seed, 8) for label in labels])
        put(root / f"{split}.pickle", pickle.dumps({"data": pixels, "labels": list(labels)}))
    return root


def class_counts(*arguments, **options):
    dataset = open_dataset(*map(str, arguments), side=8, **options)
    return len(dataset.store.classes), *(len(split.classes) for split in dataset.splits.values())


def test_the_user_settles_class_numbers_that_splits_share(tmp_path, cli):
    numbered_pickles(tmp_path, *[range(6)] * 3)
    for command in (
        ["prepare", tmp_path],
        ["prepare", tmp_path, "--resplit"],
        ["prepare", "fc100", "--from", tmp_path],
    ):
        assert "6 class numbers, such as 000, occur in more than one split" in cli(*command, status=1)
    assert "splits overlap in 6 classes" in cli("prepare", tmp_path, "--numbering=shared", status=1)
    assert class_counts("folder", tmp_path, numbering="shared", resplit=True)[0] == 6
    assert "occur in more than one split" in cli("fit", "--support", tmp_path, "--output=unused", status=1)
    assert len(set(LabelledImages.open(tmp_path, numbering="shared").labels())) == 6
    assert class_counts("folder", tmp_path, numbering="separate") == (18, 6, 6, 6)


def test_distinct_numbers_or_a_benchmarks_counts_settle_it(tmp_path):
    distinct = numbered_pickles(tmp_path / "distinct", range(6), range(6, 11), range(11, 16))
    assert class_counts("folder", distinct) == (16, 6, 5, 5)
    from_zero = numbered_pickles(tmp_path / "from_zero", range(64), range(16), range(20))
    assert class_counts("cifar_fs", from_zero) == (100, 64, 16, 20)
    with pytest.raises(UserError, match="numbering=separate"):
        class_counts("folder", from_zero)


def test_names_in_one_split_do_not_hide_its_classes_from_the_others(tmp_path):
    numbered_pickles(tmp_path, range(2), range(2), range(2, 4))
    content = pickle.loads((tmp_path / "train.pickle").read_bytes()) | {"catname2label": {"cat": 0, "dog": 1}}
    put(tmp_path / "train.pickle", pickle.dumps(content))
    with pytest.raises(UserError, match="others only number them"):
        class_counts("folder", tmp_path)


def test_a_pickle_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    put(tmp_path / "train.pickle", pickle.dumps(Trap()))
    with pytest.raises(UserError, match="asks to run"):
        open_dataset("folder", str(tmp_path), side=8)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["data.tar.gz", "data.zip", "train.pkl"])
def test_a_saved_web_page_is_called_that(tmp_path, name):
    put(tmp_path / name, "<!DOCTYPE html><html>Sign in</html>")
    with pytest.raises(UserError, match="saved HTML page"):
        open_dataset("folder", str(tmp_path if name == "train.pkl" else tmp_path / name), side=8)


@pytest.mark.parametrize("kind", ["zip", "gztar", "tar"])
def test_a_truncated_archive_is_called_that(tmp_path, images, kind):
    path = archive(tmp_path, images, kind)
    os.truncate(path, os.path.getsize(path) // 2048 * 1024)
    with pytest.raises(UserError, match="truncated"):
        open_dataset("folder", path, side=8)


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The URL of `tmp_path` on a loopback server."""
    monkeypatch.setenv("FSL_JAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(
        ("127.0.0.1", 0), partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_benchmark_without_a_path_is_downloaded_once(tmp_path, images, served, monkeypatch):
    archive(tmp_path, images, "gztar")
    official = f"{served}/data.tar.gz", hashlib.md5((tmp_path / "data.tar.gz").read_bytes()).hexdigest()
    monkeypatch.setitem(benchmarks.BENCHMARKS, "cifar_fs", benchmarks.Benchmark("cifar_fs", 18, official))
    assert_holds(open_dataset("cifar_fs", side=32), images)
    (tmp_path / "data.tar.gz").unlink()
    assert_holds(open_dataset("cifar_fs", side=32), images)


@pytest.mark.parametrize(
    ("content", "message"), [("half of it", "checksum is wrong"), ("<html>", "HTML page"), (None, "HTTPError")]
)
def test_a_bad_download_is_explained_and_not_kept(tmp_path, served, content, message):
    if content:
        put(tmp_path / "data.tgz", content)
    with pytest.raises(UserError, match=message):
        download(f"{served}/data.tgz", "0" * 32)
    assert not any((tmp_path / "cache" / "downloads").iterdir())


def test_prepare_remembers_only_a_whole_copy_of_a_benchmark_even_after_it_is_removed(
    tmp_path, cli, served, monkeypatch
):
    monkeypatch.setitem(benchmarks.BENCHMARKS, "cifar_fs", benchmarks.Benchmark("cifar_fs", 100))
    copy = write_class_folders(tmp_path / "copy", ALL_CLASSES[1:], 1)
    assert open_dataset("cifar_fs", str(copy), side=16).missing_classes == ("apple",)
    cli("prepare", "cifar_fs", "--from", copy)
    with pytest.raises(UserError, match="no copy of cifar_fs"):
        open_dataset("cifar_fs", side=16)
    assert "100 images, 100 classes" in cli("prepare", "cifar_fs", "--from", write_class_folders(copy, ["apple"], 1))
    shutil.rmtree(copy)
    assert open_dataset("cifar_fs", side=64).describe()["framing"] == "centre"


@pytest.mark.parametrize("form", ["ravi_csv", "gidaris", "ren_cache", "tiered_png", "tiered_npz", "cifar_python", "cub",
                                  "parquet", "zip", "tar"])  # fmt: skip
def test_a_damaged_file_gives_a_message_or_data_and_never_a_traceback(tmp_path, images, form):
    path, rng, refusals = FORMS[form](tmp_path, images) or tmp_path, np.random.default_rng(0), 0
    files = sorted(file for file in tmp_path.rglob("*") if file.is_file() and file.suffix.lower() != ".png")
    for trial in range(40):
        file = files[trial // 2 % len(files)]
        whole = file.read_bytes()
        damaged = np.frombuffer(whole, np.uint8).copy()
        if trial % 2:
            damaged = damaged[: rng.integers(len(whole) + 1)]
        elif whole:  # Most structure lies near a file's ends.
            damaged[rng.integers(-300, 300, 4) % len(whole)] = rng.integers(256, size=4)
        file.write_bytes(damaged.tobytes())
        try:
            open_dataset("folder", str(path), side=8, boxes=form == "cub")
        except UserError:
            refusals += 1
        file.write_bytes(whole)
    assert refusals >= 5
