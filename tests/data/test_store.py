"""The store, splits and samplers."""

import os
import time
from collections import Counter

import numpy as np
import pytest
from matplotlib.ft2font import FT2Font
from PIL import Image
from scipy import stats

from fsl_jax.data import glyphs
from fsl_jax.data.benchmarks import BENCHMARKS
from fsl_jax.data.dataset import open_dataset
from fsl_jax.data.decoding import Decoder
from fsl_jax.data.feed import batches
from fsl_jax.data.labelled import LabelledImages
from fsl_jax.data.records import Record, Source
from fsl_jax.data.samplers import EpisodeShape, choose_distinct, episode_sampler, shuffled_sampler
from fsl_jax.data.splits import with_fold_held_out
from fsl_jax.data.store import prepared
from fsl_jax.errors import UserError
from fsl_jax.sharding import data_mesh
from tests.support import class_image, start, write_class_folders


def test_a_store_is_reused_until_its_source_changes(tmp_path):
    root = write_class_folders(tmp_path, 3, 4)
    first = open_dataset("folder", str(root), side=32)
    assert first.store.images.shape == (12, 16, 16, 3)
    np.testing.assert_array_equal(first.store.images[5], class_image(1, 1))
    assert open_dataset("folder", str(root), side=84).store.images.base.filename == first.store.images.base.filename
    Image.new("RGB", (16, 16)).save(root / "class01" / "001.png")
    changed = open_dataset("folder", str(root), side=32)
    assert changed.fingerprint != first.fingerprint and not changed.store.images[5].any()


def test_small_first_images_do_not_shrink_later_ones():
    records = [Record(np.zeros((side, side, 3), np.uint8), "a") for side in [8] * 100 + [64]]
    assert prepared(Source("mixed", [], lambda: iter(records)), "mixed", Decoder(32)).images.shape[1] == 32


def test_an_unreadable_image_is_named_and_leaves_no_store(tmp_path):
    root = write_class_folders(tmp_path, 3, 30)
    (root / "class02" / "029.png").write_bytes((root / "class02" / "029.png").read_bytes()[:200])
    for _ in range(2):
        with pytest.raises(UserError, match=r"029\.png cannot be read"):
            open_dataset("folder", str(root), side=16)


def test_prepare_survives_a_kill_and_a_race(tmp_path):
    environment = os.environ | {"FSL_JAX_CACHE": str(tmp_path / "cache")}
    root = write_class_folders(tmp_path / "data", 2, 1, size=600)
    for index in range(1, 150):
        os.link(root / "class00" / "000.png", root / "class00" / f"{index:03}.png")
    killed = start("prepare", root, env=environment)
    while not any(tmp_path.glob("cache/data/*/*/partial/images.u8")):
        assert killed.poll() is None
        time.sleep(0.005)
    killed.kill()
    killed.communicate()
    assert not any(tmp_path.glob("cache/**/store.json"))
    outputs = [process.communicate() for process in [start("prepare", root, env=environment) for _ in range(2)]]
    assert outputs[0][0] == outputs[1][0] and "151 images" in outputs[0][0]
    assert sum("Preparing" in errors for _, errors in outputs) == 1


def test_own_data_is_split_by_class_or_else_by_image_and_says_which(folders, tmp_path):
    many = open_dataset("folder", str(folders), side=16)
    assert "by class" in many.split_by
    assert sorted(name for split in many.splits.values() for name in split.classes) == list(many.store.classes)
    few = open_dataset("folder", str(write_class_folders(tmp_path, 3, 10)), side=16)
    assert "by image" in few.split_by and [len(split) for split in few.splits.values()] == [18, 6, 6]
    assert len({row for split in few.splits.values() for row in split.rows}) == 30


@pytest.mark.parametrize(("first", "second"), [("train", "Test"), ("train", "val"), ("val", "test")])
def test_overlapping_splits_are_refused_unless_pooled(tmp_path, first, second):
    write_class_folders(tmp_path / first, 3, 2)
    write_class_folders(tmp_path / second, 2, 2, first=2)
    with pytest.raises(UserError, match=f"{first} and {second.lower()} splits overlap in 2 classes, such as 'class00'"):
        open_dataset("folder", str(tmp_path), side=16)
    assert len(open_dataset("folder", str(tmp_path), side=16, resplit=True).store.labels) == 10


def test_a_partial_or_different_copy_is_not_called_the_benchmark(folders, tmp_path):
    standard = BENCHMARKS["fc100"].classes()
    write_class_folders(tmp_path, [*standard["train"], *standard["val"], *standard["test"], "spare"], 1)
    partial = open_dataset("fc100", str(tmp_path), side=16)
    assert partial.name == "a non-standard copy of fc100 (100 classes; 100 images, not 60,000)"
    assert set(partial.splits["test"].classes) == set(standard["test"]) and len(partial.store.labels) == 100
    assert open_dataset("fc100", str(folders), side=16).name == "own data (colours)"


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("cifar_fs", [64, 16, 20]),
        ("fc100", [60, 20, 20]),
        ("cub", [100, 50, 50]),
        ("mini_imagenet", [64, 16, 20]),
        ("tiered_imagenet", [351, 97, 160]),
    ],
)
def test_the_standard_splits_are_disjoint(name, sizes):
    splits = BENCHMARKS[name].classes().values()
    assert list(map(len, splits)) == sizes and len(set().union(*splits)) == sum(sizes)


@pytest.mark.real_data
def test_cifar_100s_folders_are_both_benchmarks(real_data):
    for name, sizes in (("cifar_fs", [38_400, 9600, 12_000]), ("fc100", [36_000, 12_000, 12_000])):
        dataset = open_dataset(name, str(real_data / "cifar100"), side=84)
        assert (dataset.name, list(map(len, dataset.splits.values())), dataset.store.images.shape[1]) == (
            name,
            sizes,
            32,
        )


def test_portions_and_folds_partition_the_training_images(folders):
    splits = open_dataset("folder", str(folders), side=16).splits
    first, rest = splits["train"].portion(0, 0.25), splits["train"].portion(0.25, 1)
    assert set(np.bincount(first.labels)) == {6} and sorted([*first.rows, *rest.rows]) == list(splits["train"].rows)
    folds = [with_fold_held_out(splits, fold, 3, 0) for fold in range(3)]
    assert sorted(name for fold in folds for name in fold["test"].classes) == list(splits["train"].classes)
    assert not any(set(fold["train"].classes) & set(fold["test"].classes) for fold in folds)


def test_every_ordered_choice_is_equally_likely():
    counts = Counter(map(tuple, choose_distinct(np.random.default_rng(0), np.full(12_000, 5), 3).tolist()))
    assert len(counts) == 5 * 4 * 3 and stats.chisquare(list(counts.values())).pvalue > 0.01


def test_a_batch_is_a_function_of_seed_and_step():
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(6), [5, 6, 7, 8, 9, 10]))
    sample = episode_sampler(labels, EpisodeShape(3, 2, 3), 4, (1,))
    np.testing.assert_array_equal(sample(7), episode_sampler(labels, EpisodeShape(3, 2, 3), 4, (1,))(7))
    assert not np.array_equal(sample(7), sample(8))
    for episode in sample(7).reshape(4, 3, 5):
        assert (
            len(set(episode.ravel())) == 15
            and not np.ptp(labels[episode], axis=1).any()
            and len(set(labels[episode[:, 0]])) == 3
        )
    shuffled = shuffled_sampler(10, 3, (1,))
    epochs = [np.concatenate([shuffled(step) for step in steps]).tolist() for steps in ((0, 1, 2), (3, 4, 5))]
    assert len(set(epochs[0])) == len(set(epochs[1])) == 9 and epochs[0] != epochs[1]


@pytest.mark.parametrize("placement", ["device", "stream"])
def test_both_feeds_give_the_samplers_rows(folders, all_devices, placement):
    split = open_dataset("folder", str(folders), side=16).splits["val"]
    sample = shuffled_sampler(len(split), 8, (0,))
    for step, batch in zip(
        (5, 6), batches(split, sample, [range(5, 6), range(6, 7)], data_mesh(all_devices[:4]), placement), strict=True
    ):
        np.testing.assert_array_equal(batch["images"], split.images[split.rows[sample(step)]])
        np.testing.assert_array_equal(batch["labels"], split.labels[sample(step)])
        assert batch["images"].addressable_shards[0].data.shape[0] == 2


def test_every_face_has_every_glyph_and_masks_mark_the_ink():
    assert len(set(glyphs.CHARACTERS)) == len(glyphs.CHARACTERS) >= 100
    for face in glyphs.FACES:
        assert set(map(ord, glyphs.CHARACTERS)) <= FT2Font(str(glyphs.font_file(face))).get_charmap().keys()
    for index in range(0, 14_000, 700):
        image, mask = glyphs.draw_glyph(index, 96)
        assert 0.01 < mask.mean() < 0.5 and np.ptp(image[mask == 1], axis=0).max() <= 1


def test_an_accent_names_one_class_however_it_is_encoded(tmp_path):
    joined, apart = "caf\u00e9", "cafe\u0301"
    root = write_class_folders(tmp_path / "folders", [joined, apart, "tea"], images=2)
    assert open_dataset("folder", str(root), side=8).store.classes == (joined, "tea")
    assert LabelledImages.open(root).labels() == [joined] * 4 + ["tea"] * 2

    root = write_class_folders(tmp_path / "listed", [apart, "tea"], images=1)
    (root / "labels.csv").write_text("path,label\n" + "".join(f"{n}/000.png,{n}\n" for n in (joined, apart, "tea")))
    store = open_dataset("folder", str(root / "labels.csv"), side=8).store
    assert (store.classes, store.labels.tolist()) == ((joined, "tea"), [0, 1])
