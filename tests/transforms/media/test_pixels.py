"""One rule for orientation, transparency, palettes, CMYK and deep pixels, resized or not."""

import io

import numpy as np
import pytest
from PIL import Image, ImageOps

import recordmill


def saved(picture, format="png", **options):
    picture.save(content := io.BytesIO(), format, **options)
    return content.getvalue()


def through(job, *contents, **options):
    rows = job.table(job.parquet(content=list(contents)), {"type": "image", **options}).to_pylist()
    pictures = [Image.open(io.BytesIO(row["content"])) for row in rows]
    assert [one.size for one in pictures] == [(row["width"], row["height"]) for row in rows]
    return pictures


@pytest.mark.parametrize("options", [{}, {"rgb": True}, {"resize": 2}])
def test_every_orientation_becomes_upright(job, options):
    scene, contents = Image.fromarray(np.arange(0, 240, 40, np.uint8).reshape(2, 3)), []
    for orientation in range(1, 9):
        tags = Image.Exif()
        tags[274] = orientation
        contents += [saved(scene.convert(mode), exif=tags) for mode in ("L", "RGB")]
        contents += [saved(scene, format, exif=tags, lossless=True) for format in ("webp", "tiff")]
    for content, found in zip(contents, through(job, *contents, **options), strict=True):
        wanted = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
        assert np.array_equal(found.convert("L"), wanted.convert("L"))
        assert found.getexif().get(274, 1) == 1


@pytest.mark.slow
@pytest.mark.parametrize("resize", [None, 4])
def test_transparent_parts_lie_over_white(job, resize):
    ink = Image.new("RGBA", (8, 8), (0, 0, 0, 0))
    ink.paste((0, 0, 0, 255), (0, 0, 4, 8))
    keyed = Image.fromarray(np.repeat([[0] * 4 + [7] * 4], 8, 0).astype(np.uint8))
    contents = [saved(ink), saved(ink.convert("LA")), saved(ink, "gif"), saved(ink.quantize())]
    contents += [
        saved(one, transparency=key) for one, key in [(keyed, 7), (keyed.convert("RGB"), (7, 7, 7))]
    ]
    for found in through(job, *contents, rgb=True, resize=resize):
        assert found.mode == "RGB"
        assert [found.getpixel((x, 0)) for x in (0, found.width - 1)] == [(0,) * 3, (255,) * 3]
    for found in through(job, *contents, resize=resize):
        assert found.convert("RGBA").getpixel((found.width - 1, 0))[3] == 0


@pytest.mark.parametrize("mode", ["P", "L", "I;16"])
def test_masks_keep_their_classes(job, mode):
    classes = np.repeat([[0] * 3 + [5] * 4 + [255]], 8, 0)
    mask = Image.fromarray(classes.astype(np.uint16 if mode == "I;16" else np.uint8))
    if mode == "P":
        mask.putpalette(bytes(range(256)) * 3)
    (found,) = through(job, saved(mask), resize=4, resample=None if mode == "P" else "nearest")
    assert found.mode == mode and np.unique(found).tolist() == [0, 5, 255]


@pytest.mark.slow
@pytest.mark.parametrize("resize", [None, 4])
def test_cmyk(job, resize):
    content = saved(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "jpeg", quality=100)
    assert through(job, content, resize=resize)[0].mode == "CMYK"
    (found,) = through(job, content, resize=resize, rgb=True)
    assert np.allclose(found.getpixel((0, 0)), (255, 0, 0), atol=3)


@pytest.mark.parametrize("resize", [None, 4])
@pytest.mark.parametrize(
    ("value", "format", "grey"),
    [
        (np.uint16(40_000), "png", 156),
        (np.uint16(40_000), "tiff", 156),
        (np.float32(0.2), "tiff", 51),
        (np.float32(1000.5), "tiff", None),
        (np.int32(-70_000), "tiff", None),
    ],
)
def test_deep_pixels(job, resize, value, format, grey):
    content = saved(Image.fromarray(np.full((8, 8), value)), format)
    assert np.unique(through(job, content, resize=resize)[0]).tolist() == [value]
    if grey is None:
        with pytest.raises(recordmill.DataError, match="no fixed white"):
            through(job, content, resize=resize, rgb=True)
    else:
        assert np.unique(through(job, content, resize=resize, rgb=True)[0]).tolist() == [grey]


def test_frames_and_depth_are_lost_only_when_asked_for(job):
    frames = [Image.new("L", (4, 4), shade) for shade in (10, 200)]
    animation = saved(frames[0], "gif", save_all=True, append_images=frames[1:])
    deep = b"P6 4 4 65535\n" + bytes(range(96))
    for content, lost in ((animation, "all frames but the first"), (deep, "8 of its 16 bits")):
        with pytest.raises(recordmill.DataError, match=f"would lose {lost}.*`rgb: true`"):
            through(job, content, resize=2)
        assert through(job, content, resize=2, rgb=True)[0].mode == "RGB"
    with pytest.raises(recordmill.DataError, match="would be black in 8 bits"):
        through(job, saved(Image.fromarray(np.full((4, 4), 20, np.uint16))), rgb=True)
