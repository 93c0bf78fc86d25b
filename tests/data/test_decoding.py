"""From files as people have them to the pixels that a model sees."""

import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, PngImagePlugin

from fsl_jax import FewShotClassifier
from fsl_jax.data.dataset import open_dataset
from fsl_jax.data.decoding import Decoder
from fsl_jax.data.records import Record
from fsl_jax.errors import UserError
from tests.data.forms import put
from tests.support import decode, new_encoder

SCENE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (3, 4, 3), np.uint8)).resize((64, 48))
SIDEWAYS = SCENE.transpose(Image.Transpose.ROTATE_90)
RAMP = np.arange(256).reshape(16, 16)


def encoded(image, kind, **options):
    content = io.BytesIO()
    image.save(content, kind, **options)
    return content.getvalue()


def tiff(values, **options):
    content = io.BytesIO()
    tifffile.imwrite(content, values, **options)
    return content.getvalue()


def turned_exif(*others):
    entries = [(0x0112, 3, 1, b"\6\0\0\0"), *others]
    body = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
    return b"Exif\0\0II*\0\x08\0\0\0" + struct.pack("<H", len(entries)) + body + bytes(4)


def long_notes():
    notes = PngImagePlugin.PngInfo()
    notes.add_text("XML:com.adobe.xmp", "<edit/>" * 500_000, zip=True)
    return notes


def with_bad_checksum():
    content = encoded(SCENE, "PNG")
    return content[:33] + struct.pack(">I", 3) + b"tEXta\0b" + bytes(4) + content[33:]


SHARP = dict(quality=98, subsampling=0)
VARIANTS = {
    "turned": lambda: encoded(SIDEWAYS, "JPEG", exif=turned_exif(), **SHARP),
    "mistyped tag": lambda: encoded(SIDEWAYS, "JPEG", exif=turned_exif((0x0128, 2, 3, b"in\0\0")), **SHARP),
    "turned PNG": lambda: encoded(SIDEWAYS, "PNG", exif=turned_exif()),
    "junk for EXIF": lambda: encoded(SCENE, "WEBP", lossless=True, exif=b"an editor wrote this"),
    "junk for a profile": lambda: encoded(SCENE, "JPEG", icc_profile=b"junk" * 50, **SHARP),
    "long XMP": lambda: encoded(SCENE, "PNG", pnginfo=long_notes()),
    "bad checksum on a note": with_bad_checksum,
    "CMYK": lambda: encoded(SCENE.convert("CMYK"), "JPEG", quality=98),
    "RGBA": lambda: encoded(SCENE.convert("RGBA"), "PNG"),
    "floats": lambda: np.asarray(SCENE) / 255,
    "48-bit PNG": lambda: imagecodecs.png_encode(np.asarray(SCENE, np.uint16) * 257),
    "planar 48-bit TIFF": lambda: tiff(np.asarray(SCENE, np.uint16).transpose(2, 0, 1) * 257, photometric="rgb"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_photo_decodes_alike_however_it_was_saved(variant):
    assert np.abs(decode(VARIANTS[variant](), 32).astype(int) - decode(SCENE, 32)).mean() < 2


@pytest.mark.real_data
def test_real_photos_load_upright(real_data):
    upright, *others = (decode(path, 64).astype(int) for path in sorted(real_data.glob("photos/exif_orientation_*")))
    assert len(others) == 3 and all(np.abs(other - upright).mean() < 6 for other in others)


def test_transparency_is_white():
    assert (decode(encoded(Image.new("RGBA", (4, 4)), "PNG"), 4) == 255).all()


def test_a_colour_profile_is_honoured():
    primaries = [0.64, 0.33, 1.0, 0.3, 0.6, 1.0, 0.15, 0.06, 1.0]
    linear = imagecodecs.cms_profile("rgb", whitepoint=[0.3127, 0.329, 1.0], primaries=primaries, gamma=1.0)
    grey = encoded(Image.new("RGB", (4, 4), (55, 55, 55)), "PNG", icc_profile=linear)
    np.testing.assert_allclose(decode(grey, 4), 255 * (1.055 * (55 / 255) ** (1 / 2.4) - 0.055), atol=1.5)


def test_the_ends_of_a_wide_image_are_kept_unless_the_centre_is_asked_for():
    wide = np.zeros((8, 32, 3), np.uint8)
    wide[:, :8] = 255
    assert decode(wide, 8)[:, 0].min() == 255 and not Decoder(8, "centre").square(Record(wide))[0][:, 1:].any()


@pytest.mark.parametrize(
    "save",
    [
        lambda values: imagecodecs.png_encode((values + 7168).astype(np.uint16)),
        lambda values: imagecodecs.png_encode(np.dstack([values + 900] * 3).astype(np.uint16)),
        lambda values: tiff((values * 4 - 1000).astype(np.int16)),
        lambda values: tiff((values - 128).astype(np.int8)),
        lambda values: tiff((values / 10 + 15).astype(np.float32)),
        lambda values: tiff(values * 1e-6 - 1e-3),
    ],
)
def test_deep_images_share_the_range_that_they_use_together(save, tmp_path):
    put(tmp_path / "cold/0.tif", save(RAMP // 2)), put(tmp_path / "warm/0.tif", save(RAMP // 2 + 128))
    cold, warm = open_dataset("folder", str(tmp_path), side=16).store.images[..., 0]
    np.testing.assert_allclose([cold, warm], [RAMP // 2, RAMP // 2 + 128], atol=1)


def test_a_hot_pixel_or_a_missing_value_does_not_flatten_an_image():
    values = RAMP.astype(np.float32) + 2000
    values[0, :3] = 65535, np.nan, -9999
    np.testing.assert_allclose(decode(tiff(values), 16)[1:, :, 0], RAMP[1:], atol=4)


def test_a_saved_classifier_keeps_its_range_whatever_the_queries(tmp_path):
    def frame(level):
        return tiff((RAMP % 7 + level).astype(np.uint16))

    encoder = new_encoder("conv4", 16, widths=(8, 8))
    FewShotClassifier(encoder).fit([frame(7000), frame(7100)], ["cold", "warm"]).save(tmp_path / "saved")
    saved = FewShotClassifier.load(tmp_path / "saved")
    assert saved.predict([frame(7001), frame(7099), frame(60_000)])[:2].tolist() == ["cold", "warm"]
    assert saved.predict([frame(7099)]).tolist() == ["warm"]


def test_200_megapixels_are_read_and_an_image_past_the_limit_is_refused_from_its_header():
    assert (decode(encoded(Image.new("L", (16320, 12240), 90), "JPEG"), 8) == 90).all()
    header = b"IHDR" + struct.pack(">IIBBBBB", 30_000, 20_000, 8, 0, 0, 0, 0)
    small = encoded(Image.new("L", (1, 1)), "PNG")
    with pytest.raises(UserError, match="more than 500 megapixels"):
        decode(small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:], 8)
