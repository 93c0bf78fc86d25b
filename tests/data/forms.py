"""Writers of the same images in each form that datasets circulate in."""

import io
import json
import os
import pickle
import shutil
from functools import partial

import numpy as np
from PIL import Image

from fsl_jax.data import benchmarks

NAMES = {split: names[:2] for split, names in benchmarks.BENCHMARKS["cifar_fs"].classes().items()}
ALL_CLASSES = sorted(name for names in benchmarks.BENCHMARKS["cifar_fs"].classes().values() for name in names)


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
