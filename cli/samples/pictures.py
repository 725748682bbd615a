"""Coloured discs with captions or in folders by class, and pixels in two binary layouts."""

from __future__ import annotations

import gzip
import io
import random
import struct

from recordmill.cli.samples.files import Files
from recordmill.cli.samples.text import LOOKS
from recordmill.options import require_extra

_COLOURS = "red green blue orange purple brown".split()


def _disc(colour: str, width: int, format: str) -> bytes:
    require_extra("image", "PIL")
    from PIL import Image, ImageDraw

    picture, content = Image.new("RGB", (width, 280), "white"), io.BytesIO()
    ImageDraw.Draw(picture).ellipse((40, 40, 240, 240), colour)
    picture.save(content, format)
    return content.getvalue()


def captioned(draw: random.Random) -> Files:
    files = {}
    for number in range(24):
        # The last four repeat earlier pictures.
        colour, width = _COLOURS[number % 20 % 6], 300 + 10 * (number % 20)
        ending, format = ("png", "PNG") if number % 2 else ("jpg", "JPEG")
        files[f"{number:03}.{ending}"] = _disc(colour, width, format)
        files[f"{number:03}.txt"] = f"A {draw.choice(LOOKS)} {colour} disc.\n".encode()
    return files


def by_class() -> Files:
    return {
        f"{split}/{colour}/{number}.png": _disc(colour, 300 + number, "PNG")
        for number, split in enumerate(["train"] * 4 + ["val", "test"])
        for colour in _COLOURS[:3]
    }


def cifar_batch() -> Files:
    """Each picture is grey, and brighter the higher its label."""
    records = (bytes([number % 10, *[number % 10 * 25] * 3072]) for number in range(20))
    return {"data_batch_1.bin": b"".join(records)}


def idx_files() -> Files:
    labels = bytes(number % 10 for number in range(20))
    pixels = b"".join(bytes([label * 25] * 784) for label in labels)
    files = {
        "images-idx3-ubyte.gz": struct.pack(">4I", 0x803, len(labels), 28, 28) + pixels,
        "labels-idx1-ubyte.gz": struct.pack(">2I", 0x801, len(labels)) + labels,
    }
    return {name: gzip.compress(content, mtime=0) for name, content in files.items()}
