"""Models that tell a text's language. Each is loaded once in a process."""

from __future__ import annotations

import functools
import io
import struct
import tempfile
import threading
from collections.abc import Callable
from typing import Any

from recordmill.errors import ConfigError
from recordmill.io_connectors import storage

UNDETERMINED = "und"
Identifier = Callable[[str], tuple[str, float]]
"""From a text to its likeliest language and that language's probability."""
_PIECES, _PIECE_LENGTH = 4, 256
_FASTTEXT_MAGIC, _SUPERVISED = 793712314, 3
# The magic number and version, twelve settings and a threshold, then the dictionary's sizes.
_FASTTEXT_HEAD = struct.Struct("<i4xi24xi16x8xii4x16x")
_LOADING = threading.Lock()


@functools.cache
def _langid() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def langid() -> Identifier:
    """The model in py3langid. It walks a text in Python, and so gets evenly spread pieces."""
    with _LOADING:
        model = _langid()

    def identify(text: str) -> tuple[str, float]:
        if (stride := len(text) // _PIECES) > _PIECE_LENGTH:
            starts = range((stride - _PIECE_LENGTH) // 2, _PIECES * stride, stride)
            text = " ".join(text[start : start + _PIECE_LENGTH] for start in starts)
        code, score = model.classify(text)
        # With nothing to go by, all languages are equally likely.
        return (code, score) if score > 2.5 / len(model.nb_classes) else (UNDETERMINED, 0.0)

    return identify


@functools.cache
def langid_codes() -> list[str]:
    """Read without the model's weights, which the driver does not need."""
    import lzma

    import numpy as np
    from py3langid.langid import MODEL_DIR, MODEL_FILE

    with lzma.open(MODEL_DIR / MODEL_FILE) as stream, np.load(stream) as arrays:
        return list(arrays["classes"].tolist())


def fasttext(path: str) -> Identifier:
    import fasttext

    with tempfile.NamedTemporaryFile() as copy:
        # The library opens only local files.
        if "://" in path:
            copy.write(storage.read_bytes(path))
            copy.flush()
        model = fasttext.load_model(copy.name if "://" in path else path)

    def identify(text: str) -> tuple[str, float]:
        # Its `predict` fails beside NumPy 2, in some of the packages that give this module.
        for score, label in model.f.predict(text.replace("\n", " ") + "\n", 1, 0.0, "replace"):
            return label.removeprefix("__label__"), min(score, 1.0)
        return UNDETERMINED, 0.0

    return identify


def fasttext_codes(path: str) -> list[str]:
    """Its labels. The library lists none, and loops without end on a file that is cut."""
    wrong = ConfigError("this is no whole fastText classifier.", key="model")
    with storage.open_read(path) as stream:
        head = stream.read(_FASTTEXT_HEAD.size).ljust(_FASTTEXT_HEAD.size, b"\0")
        magic, width, kind, entries, words = _FASTTEXT_HEAD.unpack(head)
        if (magic, kind) != (_FASTTEXT_MAGIC, _SUPERVISED):
            raise wrong
        labels, rest, at = [], b"", 0
        for number in range(entries):
            # A word, a zero byte, its count and its kind.
            while (end := rest.find(b"\0", at)) < 0 or end + 10 > len(rest):
                if not (more := stream.read(1 << 20)):
                    raise wrong
                rest, at = rest[at:] + more, 0
            if number >= words:
                labels.append(rest[at:end].decode(errors="replace").removeprefix("__label__"))
            at = end + 10
        # The file ends in the labels' weights, which only a model with 256 labels may compress.
        size = stream.seek(0, io.SEEK_END)
        stream.seek(max(0, size - 4 * width * len(labels) - 16))
        may_be_compressed = len(labels) >= 256 and path.endswith(".ftz")
        if stream.read(16) != struct.pack("<qq", len(labels), width) and not may_be_compressed:
            raise wrong
    return labels
