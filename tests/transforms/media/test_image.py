import io
import json

import numpy as np
import PIL.Image
import pytest

from recordmill import DataError
from tests.support.workbench import shard_tables


def picture(mode, format, size=(40, 20)):
    saved = io.BytesIO()
    PIL.Image.new(mode, size).save(saved, format)
    return saved.getvalue()


PICTURES = [
    picture("RGB", "JPEG"),
    picture("L", "PNG"),
    picture("CMYK", "JPEG"),
    picture("RGBA", "PNG"),
]


def facts(table):
    return [(r["format"], r["height"], r["width"], r["channels"]) for r in table.to_pylist()]


def test_image_reports_the_truth_and_keeps_the_bytes(job):
    table = job.table(job.parquet(content=PICTURES), {"type": "image"})
    assert facts(table) == [
        ("jpeg", 20, 40, 3),
        ("png", 20, 40, 1),
        ("jpeg", 20, 40, 4),
        ("png", 20, 40, 4),
    ]
    assert table["content"].to_pylist() == PICTURES


@pytest.mark.parametrize(("resize", "shape"), [([8, 6], (8, 6, 3)), (10, (10, 20, 3))])
def test_image_resize_and_rgb_as_tensorflow_decodes_them(job, tf, resize, shape):
    table = job.table(
        job.parquet(content=PICTURES), {"type": "image", "resize": resize, "rgb": True}
    )
    assert {tuple(tf.io.decode_image(c).shape) for c in table["content"].to_pylist()} == {shape}
    assert {own[1:] for own in facts(table)} == {shape}


@pytest.mark.slow
def test_undecodable_pictures_are_rejects_under_the_budget(job):
    bad = [
        b"not a picture",
        picture("RGB", "PNG", (300, 300))[:-200],
        picture("1", "PNG", (999, 999)),
    ]
    reader = job.parquet(path=["a", "b", "c", "d"], content=[PICTURES[0], *bad])
    step = {"type": "image", "max_pixels": 100_000}
    with pytest.raises(DataError, match="^b, column 'content': cannot decode"):
        job.through(reader, step)
    out = job.through(reader, step | {"max_bad_rows": 3})
    (rejects,) = out.glob("_rejects/*")
    assert [json.loads(line)["file"] for line in rejects.read_text().splitlines()] == [
        "b",
        "c",
        "d",
    ]
    assert (job.summary.rows_read, job.summary.rows_rejected, len(shard_tables(out)[0])) == (
        4,
        3,
        1,
    )


def test_max_side_never_enlarges_and_crop_keeps_the_middle(job):
    def encoded(pixels):
        PIL.Image.fromarray(pixels).save(file := io.BytesIO(), "png")
        return file.getvalue()

    pixels = np.arange(200, dtype=np.uint8).reshape(10, 20)
    wide, small = encoded(pixels), encoded(pixels[:4, :3])
    reader = job.parquet(content=[[wide, None, small], None])
    table = job.table(reader, {"type": "image", "max_side": 8})
    assert table["height"].to_pylist() == [[4, None, 4], None]
    assert (
        table["width"].to_pylist() == [[8, None, 3], None]
        and table["content"][0][2].as_py() == small
    )
    with pytest.raises(DataError, match="4 x 3 pixels do not fill `crop`"):
        job.through(reader, {"type": "image", "crop": 4})
    (row,) = job.table(job.parquet(content=[wide]), {"type": "image", "crop": [4, 6]}).to_pylist()
    assert np.array_equal(PIL.Image.open(io.BytesIO(row["content"])), pixels[3:7, 7:13])
