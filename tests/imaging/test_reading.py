import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fabsleuth.core.errors import InputError, UsageError
from fabsleuth.imaging.preprocess import preprocess
from fabsleuth.imaging.reading import RawImage, count_pages, read_image
from tests.imaging.drawn import pad_mask, radiograph, save

GREY = radiograph(pad_mask((120, 120, 30)))
RGB = np.stack([GREY] * 3, -1)
WIDE = GREY.astype(np.uint16) * 16 + 1000

WRITERS = {
    "a.bmp": lambda path: save(path, GREY),
    "rgb.png": lambda path: save(path, RGB),
    "alpha.png": lambda path: Image.fromarray(GREY).convert("RGBA").save(path),
    "palette.png": lambda path: Image.fromarray(GREY).convert("P").save(path),
    "16.png": lambda path: save(path, WIDE),
    "png named.jpg": lambda path: save(path, GREY, format="PNG"),
    "lzw.tif": lambda path: save(path, WIDE, compression="tiff_lzw"),
    "big-endian.tif": lambda path: tifffile.imwrite(path, WIDE, byteorder=">", bigtiff=True),
    "signed.tif": lambda path: tifffile.imwrite(path, GREY.astype(np.int16) - 300, tile=(64, 64)),
    "float.tif": lambda path: tifffile.imwrite(path, GREY * 1e-6 - 1e-4),
    "planes.tif": lambda path: tifffile.imwrite(
        path, np.stack([WIDE] * 3), photometric="rgb", planarconfig="separate"
    ),
    "white is zero.tif": lambda path: tifffile.imwrite(path, ~WIDE, photometric="miniswhite"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_encoding_gives_the_same_picture(tmp_path, name):
    WRITERS[name](tmp_path / name)
    low, high = np.percentile(GREY, [0.2, 99.8])
    expected = np.clip((GREY - low) / (high - low), 0, 1) * 255
    picture = preprocess(read_image(tmp_path / name))
    assert np.abs(picture.grey - expected).max() <= 1
    assert (picture.blank, picture.colour_share, picture.pixel_size_um) == (False, 0, None)


def test_hot_pixels_and_gaps_do_not_set_the_range():
    pixels = GREY.astype(np.float64)
    pixels[0, :4] = 1e300, np.nan, np.inf, -np.inf
    picture = preprocess(RawImage(pixels))
    assert picture.grey[0, :4].tolist() == [255, 0, 255, 0]
    assert picture.window == pytest.approx(np.percentile(GREY, [0.2, 99.8]), abs=1)
    assert preprocess(RawImage(np.full((20, 20), np.nan))).blank


def test_median_filter_removes_speckle():
    speckled = np.where(np.random.default_rng(0).random(GREY.shape) < 0.02, 255, GREY).astype(np.uint8)
    solder = (slice(180, 240), slice(180, 240))
    assert preprocess(RawImage(speckled)).grey[solder].max() == 255
    assert preprocess(RawImage(speckled), "median").grey[solder].max() < 40


@pytest.mark.parametrize(
    ("options", "microns"),
    [
        ({"resolution": (2000, 2000), "resolutionunit": "CENTIMETER"}, 5),
        ({"resolution": (2540, 2540), "resolutionunit": "INCH"}, 10),
        ({"resolution": (96, 96), "resolutionunit": "INCH"}, None),
        ({"imagej": True, "resolution": (0.4, 0.4), "metadata": {"unit": "um"}}, 2.5),
        ({"ome": True, "metadata": {"PhysicalSizeX": 700, "PhysicalSizeXUnit": "nm"}}, 0.7),
    ],
)
def test_pixel_size_comes_from_metadata(tmp_path, options, microns):
    tifffile.imwrite(tmp_path / "a.tif", GREY, **options)
    assert read_image(tmp_path / "a.tif").pixel_size_um == pytest.approx(microns)


def test_pages_leave_out_thumbnails(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as tiff:
        tiff.write(GREY[::30, ::30], subfiletype=1)
        tiff.write(GREY)
        tiff.write(255 - GREY)
    assert count_pages(path) == 2
    assert np.array_equal(read_image(path, 2).pixels, 255 - GREY)
    with pytest.raises(UsageError, match="has 2 pages, so there is no page 3"):
        read_image(path, 3)


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "tif"])
def test_a_file_cut_short_is_refused(tmp_path, suffix):
    save(path := tmp_path / f"a.{suffix}", GREY)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match="cut short"):
        read_image(path)


def test_sizes_past_the_limits_are_refused(tmp_path):
    save(tmp_path / "icon.png", GREY[:8, :8])
    tifffile.imwrite(tmp_path / "huge.tif", shape=(20_000, 20_000), dtype=np.uint8)
    for name in ("icon.png", "huge.tif"):
        with pytest.raises(InputError, match="at most 250 megapixels"):
            read_image(tmp_path / name)


@given(st.sampled_from([b"", b"II*\0", b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff", b"BM"]), st.binary(max_size=60))
def test_rubbish_gets_a_message(tmp_path_factory, start, rest):
    (path := tmp_path_factory.getbasetemp() / "rubbish.png").write_bytes(start + rest)
    with pytest.raises(InputError, match=r"rubbish\.png"):
        read_image(path)
