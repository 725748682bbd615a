"""JSON lines and arrays."""

import json

import pyarrow as pa

from recordmill.io_connectors import JsonlSink, JsonlSource, JsonSource
from tests.fuzz.inputs import column, edge, mutated, read, size, sometimes, stored, text
from tests.support.helpers import write_table

_TELLING = b'"\\{}[],: \n\r\0\xff\xedu-.eE0'
_ODD = ['"\\ud83d\\ude00"', '"\\ud83d"', '"\\udc00\\u0000"', "1e999", "-0", "NaN", "1" * 400]
_ODD += ["[" * 200 + "]" * 200, '{"a":1,"a":2}', '"2024-01-31T01:02:03Z"', '"QUJD"', '{"":{}}']
_TYPES = ["json", "string", "int32", "float32", "bytes", "timestamp", "list<int64>", "int8[2]"]
_TYPES += ["map<string, json>", "struct<a: string>", "list<list<string>>", "decimal(9,2)", "bool"]


def maker(rng, depth=0):
    """Makes JSON texts that mostly have one shape, as a column's do."""
    shape = rng.choice(["number", "text", "odd", *(["list", "object"] if depth < 3 else [])])
    inner = {key: maker(rng, depth + 1) for key in "ab"} if shape in ("list", "object") else {}

    def make():
        if rng.random() < 0.1:
            return "null" if rng.random() < 0.8 else maker(rng, 2)()
        if shape == "list":
            return f"[{', '.join(inner['a']() for _ in range(rng.randrange(4)))}]"
        if shape == "object":
            return _object(rng, inner)
        if shape == "text":
            return json.dumps(text(rng)[:80], ensure_ascii=rng.random() < 0.5)
        number = rng.choice([edge(rng), -edge(rng), rng.random(), size(rng)])
        return rng.choice([*_ODD, "true"]) if shape == "odd" else str(number)

    return make


def _object(rng, makers):
    members = (f'"{key}": {make()}' for key, make in makers.items() if rng.random() < 0.9)
    return "{" + ",".join(members) + "}"


def _rows(rng):
    makers = {key: maker(rng) for key in rng.sample(["a", "b", "\\u00e9", "k" * 40], 2)}
    return [_object(rng, makers).encode() for _ in range(size(rng, 20))]


def _options(rng):
    options = {
        "schema": {"a": rng.choice(_TYPES)},
        "split_bytes": rng.randrange(50, 2000),
        "max_line_bytes": rng.randrange(1, 500),
    }
    chosen = {name: own for name, own in options.items() if rng.random() < 0.3}
    return chosen | {"max_bad_rows": rng.choice([0, 999, 999])}


def fuzz_jsonl(rng, folder):
    rows = _rows(rng)
    content = b"\n".join(sometimes(rng, 0.2, mutated, own, rows, _TELLING) for own in rows)
    table = read(JsonlSource(path=stored(folder, "in.jsonl", content), **_options(rng)))
    write_table(JsonlSink(path=folder / "out"), table)


def fuzz_json(rng, folder):
    content, options = b"[" + b",\n".join(_rows(rng)) + b"]", _options(rng)
    if rng.random() < 0.5:
        other = maker(rng)().encode()
        content, options["at"] = b'{"other": %s, "rows": %s}' % (other, content), "rows"
    content = sometimes(rng, 0.4, mutated, content, [content], _TELLING)
    read(JsonSource(path=stored(folder, "in.json", content), **options))


def fuzz_json_round_trip(rng, folder):
    def any_text(rng):
        return rng.choice([text(rng), "\1" * size(rng), '"\\' * size(rng)])

    rows = rng.randrange(1, 9)
    lists = column(rng, lambda rng: [any_text(rng)] * size(rng, 3), pa.list_(pa.string()), rows)
    table = pa.table({"text": column(rng, any_text, pa.string(), rows), "list": lists})
    write_table(JsonlSink(path=folder / "out"), table)
    assert read(JsonlSource(path=folder / "out")).equals(table)
