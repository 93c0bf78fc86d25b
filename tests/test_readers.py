"""The same images, written in each form that datasets circulate in, must come back the same."""

import hashlib
import http.server
import io
import json
import os
import pickle
import shutil
import threading
from functools import partial

import numpy as np
import pytest
from PIL import Image

from fsl_jax.data import benchmarks
from fsl_jax.data.dataset import open_dataset
from fsl_jax.data.download import download
from fsl_jax.data.images import decode
from fsl_jax.errors import UserError
from tests.support import class_image

NAMES = {split: names[:2] for split, names in benchmarks.BENCHMARKS["cifar_fs"].classes().items()}
ALL_CLASSES = sorted(name for names in benchmarks.BENCHMARKS["cifar_fs"].classes().values() for name in names)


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


def png(pixels):
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "PNG")
    return content.getvalue()


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def columns(rows):
    return [name for name, _ in rows], np.array([pixels for _, pixels in rows])


def in_folders(root, images, folder=lambda split: split):
    for split, rows in images.items():
        for index, (name, pixels) in enumerate(rows):
            put(root / folder(split) / name / f"{index % 3}.PNG", png(pixels))


def class_folders(root, images):
    in_folders(root / "wrapper", images, lambda split: "")
    put(root / "wrapper" / NAMES["val"][0] / "._0.PNG", "resource fork")


def meta_folders(root, images):
    in_folders(root, images, lambda split: f"meta-{split}")


def archive(root, images, kind):
    in_folders(root / "tree" / "data", images)
    return shutil.make_archive(root / "data", kind, root / "tree")


def ravi_csv(root, images):
    for split, rows in images.items():
        put(
            root / "split" / f"{split}.csv",
            "filename,label\n" + "".join(f"{n}{i}.png,{n}\n" for i, (n, _) in enumerate(rows)),
        )
        for index, (name, pixels) in enumerate(rows):
            put(root / "images" / f"{name}{index}.png", png(pixels))


def easyfsl_csv(root, images):
    in_folders(root, images, lambda split: "")
    for split, rows in images.items():
        put(
            root / f"{split}.csv",
            "class_name,image_name\n" + "".join(f"{n},{i % 3}.PNG\n" for i, (n, _) in enumerate(rows)),
        )


def gidaris(root, images):
    files = {
        "train_phase_train": "train",
        "train_phase_val": "train",
        "train_phase_test": "train",
        "val": "val",
        "test": "test",
    }
    for file, split in files.items():
        names, data = columns(images[split])
        numbers = {name: 7 + NAMES[split].index(name) for name in names}
        content = {"data": data, "labels": [numbers[name] for name in names], "catname2label": numbers}
        put(root / f"miniImageNet_category_split_{file}.pickle", pickle.dumps(content, 2))


def ren_cache(root, images):
    for split, rows in images.items():
        names, data = columns(rows)
        content = {
            b"image_data": data,
            b"class_dict": {names[start].encode(): [start, start + 1, start + 2] for start in (3, 0)},
        }
        put(root / f"mini-imagenet-cache-{split.replace('val', 'validation')}.pkl", pickle.dumps(content))


def metaoptnet(root, images):
    for split, rows in images.items():
        names, data = columns(rows)
        put(
            root / f"CIFAR_FS_{split}.pickle",
            pickle.dumps({"data": data, "labels": list(map(ALL_CLASSES.index, names))}, 5),
        )


def tiered(root, images, npz):
    put(root / "synsets.txt", "\n".join(ALL_CLASSES))
    put(root / "class_names.txt", "\n".join(name.upper() for name in ALL_CLASSES))
    for split, rows in images.items():
        labels = {"label_specific": np.arange(6) // 3, "label_specific_str": [name.upper() for name in NAMES[split]]}
        put(root / f"{split}_labels.pkl", pickle.dumps(labels))
        if npz:
            np.savez_compressed(root / f"{split}_images.npz", images=columns(rows)[1][..., ::-1])
        else:
            put(
                root / f"{split}_images_png.pkl",
                pickle.dumps([np.frombuffer(png(x), np.uint8)[:, None] for _, x in rows]),
            )


def cifar_python(root, images):
    rows = [row for rows in images.values() for row in rows]
    for file, part in (("train", rows[::2]), ("test", rows[1::2])):
        names, data = columns(part)
        content = {
            b"data": data.transpose(0, 3, 1, 2).reshape(len(data), -1),
            b"fine_labels": list(map(ALL_CLASSES.index, names)),
        }
        put(root / "cifar-100-python" / file, pickle.dumps(content, 2))
    put(
        root / "cifar-100-python" / "meta", pickle.dumps({b"fine_label_names": [name.encode() for name in ALL_CLASSES]})
    )


def cub(root, images, margin=0):
    rows = [row for rows in images.values() for row in rows]
    for number, (name, pixels) in enumerate(rows):
        put(
            root / "CUB_200_2011/images" / name / f"{number}.png",
            png(np.pad(pixels, ((margin, 0), (2 * margin, margin), (0, 0)))),
        )
    put(root / "attributes.txt", "")
    put(root / "CUB_200_2011/images.txt", "".join(f"{n} {name}/{n}.png\n" for n, (name, _) in enumerate(rows)))
    put(
        root / "CUB_200_2011/bounding_boxes.txt",
        "".join(f"{n} {2 * margin}.0 {margin}.0 32.0 32.0\n" for n in range(len(rows))),
    )


def parquet(root, images):
    import pyarrow.parquet

    features = {"huggingface": json.dumps({"info": {"features": {"fine_label": {"names": ALL_CLASSES}}}})}
    (root / "data").mkdir()
    for split, rows in images.items():
        content = [{"img": {"bytes": png(x), "path": None}, "fine_label": ALL_CLASSES.index(name)} for name, x in rows]
        pyarrow.parquet.write_table(
            pyarrow.Table.from_pylist(content, metadata=features), root / f"data/{split}-00000-of-00001.parquet"
        )


def tensorflow_datasets(root, images):
    import tensorflow_datasets as tfds

    class Tiny(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        name, VERSION = "tiny_cifar", tfds.core.Version("1.0.0")

        def _info(self):
            features = {"image": tfds.features.Image(), "label": tfds.features.ClassLabel(names=ALL_CLASSES)}
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

        def _split_generators(self, manager):
            return {split: self._generate_examples(rows) for split, rows in images.items()}

        def _generate_examples(self, rows):
            return enumerate({"image": io.BytesIO(png(pixels)), "label": name} for name, pixels in rows)

    # Without this, TFDS asks its public bucket for a prepared copy.
    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    Tiny(data_dir=root, file_format="array_record").download_and_prepare()
    os.environ["TFDS_DATA_DIR"] = str(root)
    return "tfds:tiny_cifar"


FORMS = {
    **{
        form.__name__: form
        for form in (in_folders, class_folders, meta_folders, ravi_csv, easyfsl_csv, gidaris, ren_cache)
    },
    **{form.__name__: form for form in (metaoptnet, cifar_python, cub, parquet, tensorflow_datasets)},
    "tiered_png": partial(tiered, npz=False),
    "tiered_npz": partial(tiered, npz=True),
    "zip": partial(archive, kind="zip"),
    "tar": partial(archive, kind="gztar"),
}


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


def test_prepare_remembers_a_benchmarks_copy_even_after_it_is_removed(tmp_path, images, cli, served):
    in_folders(tmp_path / "copy", images)
    assert "18 images, 6 classes" in cli("prepare", "cifar_fs", "--from", tmp_path / "copy")
    shutil.rmtree(tmp_path / "copy")
    assert_holds(open_dataset("cifar_fs", side=64), images)
