"""What becomes of a clip's samples. They pass a block at a time, so a long clip is never whole."""

from __future__ import annotations

import io
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import av
import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from recordmill.batches import groups
from recordmill.transforms.media.decoding import UnfitFileError, Warn

# FFmpeg would follow a playlist to the files and hosts that it names.
_FORMATS = "wav,w64,flac,mp3,ogg,mov,matroska,aac,aiff,au,caf,amr,asf,nistsphere"
_BLOCK_SAMPLES = 1 << 16
# PyAV's `to_ndarray` lacks s64.
_SAMPLE_TYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}
_HIGHEST_RATE, _LOWEST_RATE = 768_000, 1000
# A WAV that was written to a pipe claims about 2 or 4 GB.
_UNKNOWN_SIZE = 0x7FFF0000
# PyAV 18 fails on tags that are not UTF-8 without this key, and 19 does not know it.
_ANY_TAGS: dict[str, Any] = (
    {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}
)


@dataclass(frozen=True)
class Preparation:
    sample_rate: int | None
    mono: bool
    encode_as: str | None
    max_seconds: float

    def apply(self, content: bytes, warn: Warn) -> tuple[bytes, float, int, int]:
        """The clip's bytes, seconds, sample rate and channels."""
        if (
            content[:4] == b"RIFF"
            and len(content) < int.from_bytes(content[4:8], "little") < _UNKNOWN_SIZE
        ):
            raise ValueError("the file is shorter than its header says")
        try:
            options = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
            with av.open(io.BytesIO(content), "r", container_options=options, **_ANY_TAGS) as file:
                return self._prepared(content, file)
        except av.FFmpegError:
            raise ValueError("it is damaged, or in no known audio format") from None

    def _prepared(self, content: bytes, file: Any) -> tuple[bytes, float, int, int]:
        if not file.streams.audio:
            raise ValueError("it has no sound track")
        stream = file.streams.audio[0]
        stream.codec_context.thread_count = 1
        frames = file.decode(stream)
        if (first := next(frames, None)) is None:
            raise ValueError("it has no samples")
        if not _LOWEST_RATE <= first.sample_rate <= _HIGHEST_RATE:
            raise ValueError(f"it claims {first.sample_rate:,} samples a second")
        stored = first.sample_rate, first.layout.nb_channels
        rate, channels = self.sample_rate or stored[0], 1 if self.mono else stored[1]
        pieces = self._checked(itertools.chain([first], frames), file, *stored)
        blocks: Iterator[NDArray[Any]] = map(np.concatenate, groups(pieces, len, _BLOCK_SAMPLES))
        if (rate, channels) == stored and self.encode_as in (None, file.format.name):
            return content, sum(map(len, blocks)) / rate, rate, channels
        if channels != stored[1]:
            blocks = (
                block @ np.full((stored[1], 1), 1 / stored[1], np.float32) for block in blocks
            )
        if rate != stored[0]:
            blocks = _resampled(blocks, stored[0], rate, channels)
        format = self.encode_as or ("wav" if file.format.name == "wav" else "flac")
        is_deep = file.format.name in ("wav", "flac", "aiff") and first.format.bits > 16
        saved = io.BytesIO()
        with soundfile.SoundFile(
            saved, "w", rate, channels, "PCM_24" if is_deep else "PCM_16", format=format
        ) as out:
            full = 2 ** (23 if is_deep else 15)
            for block in blocks:
                # As integers, so that a sample that was not changed stays what it was.
                levels = np.rint(np.nan_to_num(block) * full).clip(-full, full - 1).astype(np.int32)
                out.write(levels * (2**31 // full))
            samples = out.frames
        return saved.getvalue(), samples / rate, rate, channels

    def _checked(
        self, frames: Iterator[Any], file: Any, rate: int, channels: int
    ) -> Iterator[NDArray[Any]]:
        """Each frame as floats, with a column for each channel."""
        samples = 0
        for frame in frames:
            if (frame.sample_rate, frame.layout.nb_channels) != (rate, channels):
                raise ValueError("its sample rate or its channels change midway")
            if (samples := samples + frame.samples) > self.max_seconds * rate:
                raise UnfitFileError(
                    f"the clip is longer than {self.max_seconds:g} s. Raise `max_seconds`"
                )
            yield _floats(frame)
        # Only this format's header counts the samples. For others, FFmpeg may guess.
        if file.format.name == "flac" and samples < (file.streams.audio[0].duration or 0):
            raise ValueError("the file is shorter than its header says")


def _floats(frame: Any) -> NDArray[Any]:
    # Not PyAV's resampler: each is a reference cycle with threads and 1 MB, and they pile up.
    kind, channels = _SAMPLE_TYPES[frame.format.packed.name], frame.layout.nb_channels
    count = frame.samples * (1 if frame.format.is_planar else channels)
    levels = np.column_stack([np.frombuffer(plane, kind, count) for plane in frame.planes])
    floats: NDArray[Any] = levels.reshape(-1, channels).astype(np.float32)
    if levels.dtype.kind != "f":
        floats *= 2.0 ** (1 - frame.format.bits)
    return floats - 1 if levels.dtype.kind == "u" else floats


def _resampled(
    blocks: Iterator[NDArray[Any]], given: int, rate: int, channels: int
) -> Iterator[NDArray[Any]]:
    resampler = soxr.ResampleStream(given, rate, channels, "float32")
    yield from map(resampler.resample_chunk, blocks)
    yield resampler.resample_chunk(np.empty((0, channels), np.float32), last=True)
