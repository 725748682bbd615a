"""The one rule for what becomes of a picture's pixels, whether or not it is resized."""

from __future__ import annotations

import io
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from recordmill.transforms.media.decoding import UnfitFileError, Warn

# Pillow would hand some other formats, such as EPS, to an outside program.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF", "PPM", "AVIF", "JPEG2000")
_ORIENTATION = 274
_HOLDS = {"jpeg": ("L", "RGB", "CMYK"), "png": ("1", "P", "L", "LA", "RGB", "RGBA", "I;16")}
_GREYS = ("1", "L", "LA", "I", "I;16", "F")
_DEEP = ("I", "I;16", "F")


@dataclass(frozen=True)
class Preparation:
    resize: tuple[int, int] | int | None
    max_side: int | None
    crop: tuple[int, int] | int | None
    rgb: bool
    encode_as: str | None
    quality: int
    max_pixels: int
    resample: str | None

    def apply(self, content: bytes, warn: Warn) -> tuple[bytes, str, int, int, int]:
        """The picture's bytes, format, height, width and channels."""
        stored = _open(content)
        if stored.width * stored.height > self.max_pixels:
            raise ValueError(f"its {stored.width} x {stored.height} pixels exceed max_pixels")
        # Loading forgets both of these.
        is_cut = stored.mode in ("RGB", "RGBA", "CMYK") and _has_deep_colour(stored)
        is_turned = stored.getexif().get(_ORIENTATION) in range(2, 9)
        stored.load()
        # Cameras write JPEGs with extra frames, which Pillow calls MPO.
        format = (stored.format or "").lower().replace("mpo", "jpeg")
        picture = ImageOps.exif_transpose(stored) if is_turned else stored
        size = self._size(picture)
        box = self._box(*size)
        is_reshaped = size != picture.size or box != (0, 0, *size)
        to_rgb = self.rgb and (stored.mode != "RGB" or stored.has_transparency_data or is_cut)
        if is_turned or to_rgb or is_reshaped or self.encode_as not in (None, format):
            is_animated = format != "jpeg" and getattr(stored, "is_animated", False)
            if (is_cut or is_animated) and not (self.rgb or self.encode_as == "jpeg"):
                lost = "8 of its 16 bits of colour" if is_cut else "all frames but the first"
                raise UnfitFileError(
                    f"changing the picture would lose {lost}. Set `rgb: true` to accept that"
                )
            if is_animated:
                warn("{count} picture(s) kept only their first frame when they were changed.")
            picture, format = self._in_mode(_native(picture, format), format)
            picture = self._resized(picture, size).crop(box)
            content = self._saved(picture, format, stored)
        return content, format, picture.height, picture.width, _channels(picture)

    def _size(self, picture: Image.Image) -> tuple[int, int]:
        if self.max_side and (factor := self.max_side / max(picture.size)) < 1:
            return max(1, round(picture.width * factor)), max(1, round(picture.height * factor))
        if self.resize is None:
            return picture.size
        if not isinstance(self.resize, int):
            return self.resize[1], self.resize[0]
        factor = self.resize / min(picture.size)
        width, height = round(picture.width * factor), round(picture.height * factor)
        if width * height > self.max_pixels:
            raise ValueError(f"resized, its {width} x {height} pixels would exceed max_pixels")
        return width, height

    def _box(self, width: int, height: int) -> tuple[int, int, int, int]:
        crop = self.crop or (height, width)
        high, wide = (crop, crop) if isinstance(crop, int) else crop
        if high > height or wide > width:
            reason = f"the picture's {height} x {width} pixels do not fill `crop`. Give `resize`"
            raise UnfitFileError(reason)
        left, top = round((width - wide) / 2), round((height - high) / 2)
        return left, top, left + wide, top + high

    def _in_mode(self, picture: Image.Image, format: str) -> tuple[Image.Image, str]:
        format = self.encode_as or ("jpeg" if format == "jpeg" else "png")
        keeps_alpha = format != "jpeg" or not picture.has_transparency_data
        if not self.rgb and picture.mode in _HOLDS[format] and keeps_alpha:
            return picture, format
        if not self.rgb and not self.encode_as:
            return picture, "tiff"
        if picture.mode in _DEEP:
            picture = _eight_bits(picture)
        mode = "L" if picture.mode in _GREYS and not self.rgb else "RGB"
        if not picture.has_transparency_data:
            return picture.convert(mode), format
        colours = picture.convert("RGBA")
        if format == "png" and not self.rgb:
            return colours, format
        white = Image.new("RGBA", picture.size, "white")
        return Image.alpha_composite(white, colours).convert(mode), format

    def _resized(self, picture: Image.Image, size: tuple[int, int]) -> Image.Image:
        # Blending would make classes that a mask lacks, and shades of a colour that means clear.
        is_coded = picture.mode in ("1", "P", "PA") or "transparency" in picture.info
        nearest = is_coded or self.resample == "nearest"
        return picture.resize(size, Image.Resampling["NEAREST" if nearest else "BILINEAR"])

    def _saved(self, picture: Image.Image, format: str, stored: Image.Image) -> bytes:
        fits_profile = stored.mode != "CMYK" and (picture.mode in _GREYS) == (stored.mode in _GREYS)
        kept = ["transparency", *(["icc_profile"] if fits_profile or format == "tiff" else [])]
        # A copy has none of the file's tags, among which is the orientation.
        picture = picture.copy()
        picture.info = {key: picture.info[key] for key in kept if key in picture.info}
        # With fewer bits, as a short palette would get, a higher class would wrap around.
        options: dict[str, dict[str, Any]] = {"jpeg": {"quality": self.quality}, "png": {"bits": 8}}
        saved = io.BytesIO()
        picture.save(saved, format, **options.get(format, {}))
        return saved.getvalue()


def _open(content: bytes) -> Any:
    try:
        return Image.open(io.BytesIO(content), formats=_FORMATS)
    except UnidentifiedImageError:
        if content.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
            cause = "Pillow has no mode for this TIFF, as for 64 bits or floats in colour"
            raise ValueError(f"{cause}, or its header is cut") from None
        raise ValueError("it is in no known image format") from None


def _has_deep_colour(stored: Any) -> bool:
    """Pillow reads only the upper byte of such a picture's values."""
    if stored.format == "PPM":
        return any(isinstance(tile.args, tuple) and tile.args[-1] > 255 for tile in stored.tile)
    return stored.format != "BMP" and any(";16" in str(tile.args) for tile in stored.tile)


def _native(picture: Image.Image, format: str) -> Image.Image:
    """Sixteen bits in the one mode that Pillow can both resize and save."""
    if picture.mode in ("I;16B", "I;16L", "I;16N") or (picture.mode, format) == ("I", "ppm"):
        return Image.fromarray(np.asarray(picture).astype(np.uint16))
    return picture


def _eight_bits(picture: Image.Image) -> Image.Image:
    values = np.asarray(picture)
    if picture.mode == "I;16":
        levels = values >> 8
    elif picture.mode == "F" and values.min() >= 0 and values.max() <= 1:
        levels = np.rint(values * 255)
    else:
        kind = "floats outside 0 to 1" if picture.mode == "F" else "signed or 32-bit integers"
        raise UnfitFileError(
            f"the picture holds {kind}, which have no fixed white to scale to 8 bits. "
            "Leave out `rgb` and `encode_as` to keep its values"
        )
    if values.any() and not levels.any():
        raise UnfitFileError(
            "the picture's values are so low that it would be black in 8 bits. "
            "Leave out `rgb` and `encode_as` to keep them"
        )
    grey = Image.fromarray(levels.astype(np.uint8))
    if "transparency" in picture.info:
        grey.putalpha(Image.fromarray(values != picture.info["transparency"]))
    return grey


def _channels(picture: Image.Image) -> int:
    """As a decoder gives them, which looks a palette up."""
    if picture.mode in ("P", "PA"):
        return 4 if picture.has_transparency_data else 3
    return len(picture.getbands())
