"""Made-up clips: tones at several rates, each with a transcript."""

from __future__ import annotations

import io
import math
import struct
import wave

from recordmill.cli.samples.files import Files


def tone(hertz: int, seconds: float, rate: int, channels: int) -> bytes:
    turns = (hertz * n / rate for n in range(int(seconds * rate)) for _ in range(channels))
    levels = [round(8000 * math.sin(2 * math.pi * turn)) for turn in turns]
    saved = io.BytesIO()
    with wave.open(saved, "wb") as file:
        file.setparams((channels, 2, rate, 0, "NONE", ""))
        file.writeframes(struct.pack(f"<{len(levels)}h", *levels))
    return saved.getvalue()


def transcribed() -> Files:
    """The first two of twelve are too short."""
    files = {}
    for number in range(12):
        hertz, rate = 200 + 50 * number, (8000, 16000, 22050)[number % 3]
        files[f"{number:03}.wav"] = tone(hertz, 0.2 if number < 2 else 0.6, rate, 1 + number % 2)
        files[f"{number:03}.txt"] = f"A tone of {hertz} hertz.\n".encode()
    return files
