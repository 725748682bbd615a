"""The quick reader of JSON lines gives what the thorough one does, or leaves the block to it."""

import json
import random

import pyarrow as pa
import pytest

from recordmill.contracts import Context
from recordmill.errors import RecordmillError, WrongGuessError
from recordmill.io_connectors import JsonlSource
from recordmill.io_connectors.codecs.json_values.shredding import Shredder

TEXTS = ["", "n/a", "a" * 15, "b" * 16, "é" * 300, '"\\\n\t', "日本語 😀", "\x7f", "7"]
INTEGERS = [0, -1, 12345678, 123456789, -(10**17), 2**53 + 1, 2**63 - 1, -(2**63)]
KEYS = ["a", "b", "é", 'q"', "", "k" * 13, "k" * 14, "k" * 40]
DAMAGE = [*(bytes([byte]) for byte in b'"\\{}[],: \t\r\n\0\xff\xc3\xed-.0n'), b"", b"\xef\xbb\xbf"]
DAMAGE += [b'"a":1,', b'"z":1,', b'"z":1,"z":2,', b'"\\u0061":1,', b"\\ud83d", b"9" * 19]


def maker(draw, depth=0):
    """Makes values of one shape."""
    scalars = [INTEGERS, TEXTS, [True, False], [0.5, 3.0, -1e300]]
    shape = draw.randrange(len(scalars) + 2 * (depth < 3)) if depth else 5
    nulls, absent = (draw.choice([0, 0, 0.3]) * bool(depth) for _ in range(2))
    keys = draw.sample(KEYS, draw.randint(1, 4)) if shape >= len(scalars) else []
    inner = {key: maker(draw, depth + 1) for key in keys}

    def make():
        if draw.random() < nulls:
            return None
        if shape < len(scalars):
            return draw.choice(scalars[shape])
        if shape == 4:
            return [inner[keys[0]]() for _ in range(draw.randrange(4))]
        order = draw.sample(keys, len(keys)) if draw.random() < 0.2 else keys
        return {key: inner[key]() for key in order if draw.random() >= absent}

    return make


def content(draw):
    make, separators = maker(draw), draw.choice([(",", ":"), (", ", ": "), (" ,\t", " : ")])
    options = {"separators": separators, "ensure_ascii": draw.random() < 0.2}
    rows = [json.dumps(make(), **options).encode() for _ in range(30)]
    for row in draw.sample(range(15, 30), draw.choice([0, 1, 3])):
        at = draw.choice([1, draw.randrange(len(rows[row]) + 1)])
        rows[row] = rows[row][:at] + draw.choice(DAMAGE) + rows[row][at + draw.randrange(2) :]
    return draw.choice([b"\n", b"\r\n", b"\n \n"]).join(rows) + draw.choice([b"", b"\n"])


class Rejects(Context):
    def __init__(self):
        self.found = []

    def reject(self, error, content=b""):
        self.found.append((str(error), content))


def outcome(reader, plan, schema):
    context = Rejects()
    try:
        batches = [own for split in plan.splits for own in reader.read(split, schema, context)]
    except WrongGuessError:
        return "wrong guess"
    except RecordmillError as error:
        return str(error)
    table = pa.Table.from_batches(batches, schema)
    table.validate(full=True)
    return repr(table.to_pylist()), context.found


@pytest.mark.slow
@pytest.mark.parametrize("sample", [600, 1 << 20])
def test_both_readers_agree(tmp_path, monkeypatch, resize, sample):
    resize(type_sample=sample, json_head=16, text_block=700)
    read, taken = Shredder.read, []

    def noting(*arguments):
        taken.append(read(*arguments))
        return taken[-1]

    for seed in range(100):
        draw = random.Random(seed)
        (tmp_path / "in.jsonl").write_bytes(content(draw))
        limits = draw.choice([{}, {}, {}, {"max_depth": 2}, {"max_line_bytes": 500}])
        reader = JsonlSource(path=tmp_path / "in.jsonl", max_bad_rows=99, **limits)
        try:
            plan = reader.plan()
        except RecordmillError:
            continue
        schema = pa.schema(draw.sample(list(plan.schema), draw.randint(1, len(plan.schema))))
        monkeypatch.setattr(Shredder, "read", noting)
        quick = outcome(reader, plan, schema)
        monkeypatch.setattr(Shredder, "read", lambda *_: None)
        assert quick == outcome(reader, plan, schema), seed
    assert 100 < taken.count(None) < len(taken) - 100
