import colorsys

import jax
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from fsl_jax import augment
from fsl_jax.augment.colour import adjust_colour
from fsl_jax.augment.geometry import mirrored
from fsl_jax.errors import UserError

KEY = jax.random.key(0)
IMAGES = np.random.default_rng(0).uniform(0.3, 0.7, (6, 21, 21, 3)).astype(np.float32)


@pytest.mark.parametrize("size", [8, 32])
def test_crop_and_resize_match_pillow(size):
    plane, box = Image.fromarray(IMAGES[0, ..., 0]), np.array([[0.2, 0.1, 0.6, 0.8]], np.float32)
    cropped = plane.resize((size, size), Image.Resampling.BICUBIC, tuple(21 * np.array([0.1, 0.2, 0.9, 0.8])))
    np.testing.assert_allclose(augment.crop(IMAGES[:1], box, size)[0, ..., 0], cropped, atol=1e-5)
    np.testing.assert_allclose(augment.crop(IMAGES[:1], mirrored(box), size)[0, :, ::-1, 0], cropped, atol=1e-5)
    whole = plane.resize((size, size), Image.Resampling.BICUBIC)
    np.testing.assert_allclose(augment.resize(IMAGES[:1], size)[0, ..., 0], whole, atol=1e-5)


def test_bytes_are_resized_to_pillows_own_bytes():
    image = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    expected = np.asarray(Image.fromarray(image).resize((56, 56), Image.Resampling.BICUBIC))
    assert (np.abs(255 * augment.resize(image[None], 56)[0] - expected) < 1e-3).mean() > 0.99


def test_random_boxes_fit_and_have_the_area_and_aspect_asked_for():
    top, left, height, width = np.asarray(augment.random_boxes(KEY, 2000, (0.2, 1.0))).T
    assert min(top.min(), left.min()) > -1e-6 and max((top + height).max(), (left + width).max()) < 1 + 1e-6
    assert np.quantile(height * width, [0, 0.5, 1]) == pytest.approx([0.2, 0.6, 1], abs=0.03)
    assert np.quantile(width / height, [0, 1]) == pytest.approx([3 / 4, 4 / 3], abs=0.01)


def test_rotation_matches_scipy():
    expected = ndimage.rotate(IMAGES[0], 25, reshape=False, order=1, mode="grid-constant")
    np.testing.assert_allclose(augment.rotate(IMAGES[:1], np.array([25.0]))[0], expected, atol=1e-3)


def test_blur_matches_scipy_away_from_the_edges():
    expected = ndimage.gaussian_filter(IMAGES[0], (1.2, 1.2, 0), truncate=6)
    np.testing.assert_allclose(
        augment.gaussian_blur(IMAGES[:1], np.array([1.2]))[0, 7:-7, 7:-7], expected[7:-7, 7:-7], atol=1e-5
    )


def test_colour_changes_match_colorsys():
    def adjusted(pixel, mean):
        pixel = mean + 0.8 * (1.2 * pixel - mean)
        grey = pixel @ [0.299, 0.587, 0.114]
        hue, saturation, value = colorsys.rgb_to_hsv(*(grey + 1.1 * (pixel - grey)))
        return colorsys.hsv_to_rgb((hue - 0.3) % 1, saturation, value)

    mean = 1.2 * (IMAGES[0] @ [0.299, 0.587, 0.114]).mean()
    expected = np.apply_along_axis(adjusted, -1, IMAGES[0], mean)
    np.testing.assert_allclose(adjust_colour(IMAGES[:1], np.array([[0.2, -0.2, 0.1, -0.3]]))[0], expected, atol=1e-5)


def test_pointwise_operations():
    np.testing.assert_allclose(augment.grey(IMAGES)[..., 1], IMAGES @ [0.299, 0.587, 0.114], atol=1e-6)
    np.testing.assert_allclose(augment.solarise(IMAGES), np.minimum(IMAGES, 1 - IMAGES))
    assert np.std(augment.gaussian_noise(KEY, IMAGES) - IMAGES) == pytest.approx(0.05, rel=0.05)
    assert ((augment.cutout(KEY, IMAGES) != IMAGES).any(-1).sum((1, 2)) == 25).all()


@pytest.mark.parametrize("shuffle", [augment.patch_swap, lambda key, images: augment.jigsaw(key, images, 4)])
def test_shuffles_keep_every_pixel_and_differ_between_images(shuffle):
    same = np.repeat(IMAGES[:1], 6, 0)
    shuffled = np.asarray(shuffle(KEY, same))
    np.testing.assert_array_equal(np.sort(shuffled.reshape(6, -1, 3), 1), np.sort(same.reshape(6, -1, 3), 1))
    assert len({image.tobytes() for image in shuffled}) == 6


def test_a_swap_moves_two_whole_squares_and_undoes_itself():
    swapped = augment.patch_swap(KEY, IMAGES)
    assert ((swapped != IMAGES).any(-1).sum((1, 2)) == 2 * 7 * 7).all()
    np.testing.assert_array_equal(augment.patch_swap(KEY, swapped), IMAGES)


def test_jigsaw_leaves_the_remainder_and_one_tile_in_place():
    np.testing.assert_array_equal(augment.jigsaw(KEY, IMAGES, 4)[:, 20], IMAGES[:, 20])
    np.testing.assert_array_equal(augment.jigsaw(KEY, IMAGES, 1), IMAGES)


def test_views_are_adjacent_and_take_their_own_chances():
    views = augment.augment(KEY, IMAGES, augment.Policy(flip=(0.0, 1.0)), 21, views=2)
    np.testing.assert_allclose(views[::2], IMAGES, atol=1e-5)
    np.testing.assert_allclose(views[1::2], IMAGES[:, :, ::-1], atol=1e-5)


def test_a_shift_is_a_crop_of_the_padded_image():
    padded = np.pad(IMAGES, ((0, 0), (2, 2), (2, 2), (0, 0)))
    for view, image in zip(augment.augment(KEY, IMAGES, augment.Policy(shift=2), 21), padded, strict=True):
        assert any(np.allclose(view, image[i : i + 21, j : j + 21], atol=1e-4) for i in range(5) for j in range(5))


def test_a_chance_above_one_is_refused():
    with pytest.raises(UserError, match="rotate is a probability"):
        augment.Policy(rotate=30)
