import jax
import numpy as np
import pytest

from fsl_jax.augment import mixing
from tests.support import normal

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
PAIR = tuple(RNG.random((2, 5, 14, 14, 3), np.float32))
FOREGROUNDS, MASKS = (tuple(RNG.random((2, 5, 4, 4)) < 0.4) for _ in range(2))
RATIO = RNG.random(5, np.float32)


def test_m_mix_matches_a_loop_over_pixels():
    mixed = np.asarray(mixing.mask_mix(PAIR, FOREGROUNDS, MASKS, RATIO, -1.0))
    for image, row, column in np.ndindex(5, 14, 14):
        first, second = (images[image, row, column] for images in PAIR)
        salient, masked = (
            [bool(b[image, row * 4 // 14, column * 4 // 14]) for b in pair] for pair in (FOREGROUNDS, MASKS)
        )
        if any(masked):
            expected = -1 if all(masked) else second if masked[0] else first
        elif salient[0] != salient[1]:
            expected = first if salient[0] else second
        else:
            expected = RATIO[image] * first + (1 - RATIO[image]) * second
        assert np.allclose(mixed[image, row, column], expected, atol=1e-6)


def test_saliency_fuse_and_its_label():
    fused, share = mixing.saliency_fuse(PAIR, FOREGROUNDS, RATIO)
    np.testing.assert_allclose(mixing.mask_mix(PAIR, FOREGROUNDS, (np.zeros((5, 4, 4), bool),) * 2, RATIO), fused)
    ones = np.ones_like(PAIR[0])
    np.testing.assert_allclose(
        mixing.saliency_fuse((ones, 0 * ones), FOREGROUNDS, RATIO)[0].mean((1, 2, 3)), share, atol=1e-5
    )
    swapped, other_share = mixing.saliency_fuse(PAIR[::-1], FOREGROUNDS[::-1], 1 - RATIO)
    assert np.allclose(swapped, fused, atol=1e-6) and np.allclose(share + other_share, 1, atol=1e-5)
    np.testing.assert_allclose(mixing.saliency_fuse(PAIR, (FOREGROUNDS[0],) * 2, RATIO)[1], RATIO, atol=1e-5)


@pytest.mark.parametrize(("count", "hidden"), [(25, range(10, 21)), (5, [5]), (90, [30]), (0, [0])])
def test_masks_hide_an_exact_count_and_part_of_the_foreground(count, hidden):
    foreground = np.asarray(mixing.salient_blocks(np.abs(normal(200, 84, 84)), 10, 40))
    mask = np.asarray(mixing.semi_random_mask(KEY, foreground, count))
    assert set(foreground.sum((1, 2))) == {40} and set(mask.sum((1, 2))) == {count}
    assert set((mask & foreground).sum((1, 2))) == set(hidden)


def test_uneven_blocks_are_averaged_not_summed():
    np.testing.assert_allclose(mixing.block_means(np.ones((1, 84, 84), np.float32), 10), 1, atol=1e-6)


def test_cutmix_pastes_one_box_whose_area_is_the_second_images_share():
    pair = np.ones((500, 40, 40, 1), np.float32), np.zeros((500, 40, 40, 1), np.float32)
    images, shares = map(np.asarray, mixing.cutmix(KEY, pair, np.full(500, 0.75, np.float32)))
    pasted = images[..., 0] == 0
    assert np.array_equal(pasted, pasted.any(2)[:, :, None] & pasted.any(1)[:, None])
    assert np.allclose(shares, 1 - pasted.mean((1, 2))) and shares.min() == 0.75
    # The border clips a side of a half to 7/16 in the mean.
    assert pasted.mean() == pytest.approx((7 / 16) ** 2, abs=0.01)
