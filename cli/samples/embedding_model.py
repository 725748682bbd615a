"""A toy embedding model as an ONNX file: it looks up a random vector for each token."""

from __future__ import annotations

import json
import random
import struct

from recordmill.cli.samples.files import Files
from recordmill.cli.samples.tokenizer import toy_tokenizer

_TOKENS, _WIDTH = 512, 64
_FLOAT, _INT64 = 1, 7


def _varint(number: int) -> bytes:
    return bytes([number & 127 | 128]) + _varint(number >> 7) if number > 127 else bytes([number])


def _message(*fields: tuple[int, int | bytes]) -> bytes:
    """A protobuf message. The fields' numbers are those of onnx.proto."""
    return b"".join(
        _varint(number << 3) + _varint(value)
        if isinstance(value, int)
        else _varint(number << 3 | 2) + _varint(len(value)) + value
        for number, value in fields
    )


def _value(name: bytes, kind: int) -> bytes:
    return _message((1, name), (2, _message((1, _message((1, kind))))))


def toy_model(draw: random.Random) -> Files:
    numbers = [draw.randint(-8, 8) for _ in range(_TOKENS * _WIDTH)]
    content = struct.pack(f"<{len(numbers)}f", *numbers)
    graph = _message(
        (1, _message((1, b"table"), (1, b"input_ids"), (2, b"last_hidden_state"), (4, b"Gather"))),
        (2, b"toy"),
        (5, _message((1, _TOKENS), (1, _WIDTH), (2, _FLOAT), (8, b"table"), (9, content))),
        (11, _value(b"input_ids", _INT64)),
        (11, _value(b"attention_mask", _INT64)),
        (12, _value(b"last_hidden_state", _FLOAT)),
    )
    settings = {
        "config.json": {"hidden_size": _WIDTH, "max_position_embeddings": 256},
        "modules.json": [{"type": "Pooling", "path": "pool"}, {"type": "Normalize", "path": ""}],
        "pool/config.json": {"pooling_mode": "mean"},
    }
    return (
        toy_tokenizer()
        | {name: json.dumps(content).encode() for name, content in settings.items()}
        | {"model.onnx": _message((1, 8), (7, graph), (8, _message((2, 13))))}
    )
