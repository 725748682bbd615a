"""From an Avro schema to Arrow types, and to the schema that fastavro is given to decode with."""

from __future__ import annotations

import contextlib
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import fastavro
import pyarrow as pa
from fastavro.schema import SchemaParseException

from recordmill.errors import DataError
from recordmill.io_connectors.codecs.stored_columns import MAX_DEPTH, too_deep
from recordmill.io_connectors.formats.avro.empty_items import counted
from recordmill.io_connectors.formats.avro.evolution import (
    BRANCH,
    Default,
    Evolution,
    Path,
    constant,
    decoded_default,
)

_MAX_TYPES = 200_000
_PRIMITIVES = {
    "null": pa.null(),
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "bytes": pa.binary(),
    "string": pa.string(),
}
_UNITS = {"millis": "ms", "micros": "us", "nanos": "ns"}
_LOGICAL = {
    ("int", "date"): pa.date32(),
    ("int", "time-millis"): pa.time32("ms"),
    ("long", "time-micros"): pa.time64("us"),
    **{("long", f"timestamp-{name}"): pa.timestamp(unit, "UTC") for name, unit in _UNITS.items()},
    **{("long", f"local-timestamp-{name}"): pa.timestamp(unit) for name, unit in _UNITS.items()},
}
_WIDENED = {
    frozenset({pa.int32(), pa.int64()}): pa.int64(),
    frozenset({pa.float32(), pa.float64()}): pa.float64(),
}


class Reading(NamedTuple):
    avro: Any
    """Decodes the same bytes as the stored schema, into values that Arrow takes as they are."""
    arrow: pa.DataType


def evolution_of(schemas: Sequence[tuple[Any, str]]) -> Evolution:
    """From the distinct schemas, each with a file that has it. Of two defaults the later holds."""
    evolution = Evolution()
    # A field's path is only known once the renames of the records around it are.
    for _ in range(MAX_DEPTH):
        before = repr(evolution.new_names)
        evolution.defaults.clear()
        for schema, file in schemas:
            row_reading(schema, file, evolution, learns=True)
        if repr(evolution.new_names) == before:
            break
    return evolution


def row_reading(
    schema: Any, file: str, evolution: Evolution | None = None, learns: bool = False
) -> Reading:
    """The reading of a file's rows, as a record. Rows of another type are its field `value`."""
    if not (isinstance(schema, dict) and schema.get("type") == "record"):
        schema = {"type": "record", "name": "", "fields": [{"name": "value", "type": schema}]}
    try:
        reading = _Translator(file, evolution or Evolution(), learns).reading(schema, "", -1)
        # Only a check, so that what fastavro refuses is reported when the job is planned.
        fastavro.parse_schema(reading.avro)
    except (KeyError, TypeError, AttributeError, OverflowError, SchemaParseException) as failure:
        raise ValueError(f"its schema is not valid, at {failure}") from failure
    if not reading.arrow.num_fields:
        raise DataError("its records have no fields. Check what wrote it.", file=file)
    return reading


class _Translator:
    """One that `learns` adds to the evolution. Another applies it."""

    def __init__(self, file: str, evolution: Evolution, learns: bool) -> None:
        self._evolution, self._learns = evolution, learns
        self._path: Path = ()
        self._file = file
        self._named: dict[str, tuple[Any, str]] = {}
        self._open_records: list[Any] = []
        self._numbers = itertools.count()
        self._column: str | None = None

    def reading(self, schema: Any, namespace: str, depth: int) -> Reading:
        if depth > MAX_DEPTH:
            raise too_deep(self._file, self._column)
        if next(self._numbers) > _MAX_TYPES:
            reason = f"its schema has more than {_MAX_TYPES:,} fields. Write it again with fewer."
            raise DataError(reason, file=self._file)
        if isinstance(schema, list):
            return self._union(schema, namespace, depth)
        if isinstance(schema, str):
            if schema in _PRIMITIVES:
                return Reading(schema, _PRIMITIVES[schema])
            definition = self._named.get(f"{namespace}.{schema}") or self._named[schema]
            return self.reading(*definition, depth)
        kind = schema["type"]
        if kind in ("record", "error", "enum", "fixed"):
            prefix, dot, name = schema["name"].rpartition(".")
            namespace = prefix if dot else schema.get("namespace", namespace) or ""
            self._named[f"{namespace}.{name}".lstrip(".")] = schema, namespace
        if kind in ("record", "error"):
            return self._record(schema, namespace, depth)
        if kind == "array":
            avro, arrow = self.reading(schema["items"], namespace, depth + 1)
            return Reading({"type": kind, "items": counted(avro)}, pa.list_(arrow))
        if kind == "map":
            avro, arrow = self.reading(schema["values"], namespace, depth + 1)
            return Reading({"type": kind, "values": avro}, pa.map_(pa.string(), arrow))
        if kind == "enum":
            symbols = schema["symbols"]
            if not (
                isinstance(symbols, list) and all(isinstance(symbol, str) for symbol in symbols)
            ):
                raise TypeError("'symbols'")
            return Reading(self._named_anew(kind, symbols=symbols), pa.string())
        if kind in ("bytes", "fixed"):
            return self._binary(schema)
        # Left as numbers, dates and times are not bound to the years that Python knows.
        if isinstance(kind, str) and (arrow := _LOGICAL.get((kind, schema.get("logicalType", "")))):
            return Reading(kind, arrow)
        return self.reading(kind, namespace, depth)

    def _named_anew(self, kind: str, prefix: str = "t", **facts: Any) -> dict[str, Any]:
        # A named type is spelt out at each use, and a name may be defined only once.
        return {"type": kind, "name": f"{prefix}{next(self._numbers)}", **facts}

    def _binary(self, schema: dict[str, Any]) -> Reading:
        fixed = schema["type"] == "fixed"
        if fixed and not (isinstance(schema["size"], int) and schema["size"] >= 0):
            raise TypeError("'size'")
        avro = self._named_anew("fixed", size=schema["size"]) if fixed else {"type": "bytes"}
        digits = {"precision": schema.get("precision", 0), "scale": schema.get("scale", 0)}
        if schema.get("logicalType") != "decimal" or digits["precision"] <= 0:
            return Reading(avro, pa.binary())
        # BigQuery declares 77 digits, one more than Arrow holds, and few values use them.
        precision = min(digits["precision"], 76)
        arrow = (pa.decimal128 if precision <= 38 else pa.decimal256)(precision, digits["scale"])
        return Reading(avro | digits | {"logicalType": "decimal"}, arrow)

    def _record(self, schema: dict[str, Any], namespace: str, depth: int) -> Reading:
        if any(schema is outer for outer in self._open_records):
            raise DataError(
                f"the record '{schema['name']}' holds itself, so it nests without limit and no "
                "column type fits it. Write the file again with that field flattened.",
                file=self._file,
                column=self._column,
            )
        self._open_records.append(schema)
        evolution, path, fields, kinds = self._evolution, self._path, [], []
        if self._learns:
            evolution.note_aliases(path, schema["fields"])
        stored = {field["name"] for field in schema["fields"]}
        for field in schema["fields"]:
            name = evolution.latest_name(path, field["name"], stored)
            stored.add(name)
            self._column = name if depth < 0 else self._column
            with self._inside(name):
                reading = self.reading(field["type"], namespace, depth + 1)
            fields.append({"name": name, "type": reading.avro, "fallback": field.get("default")})
            kinds.append((name, reading.arrow))
            if self._learns and "default" in field:
                self._note_default(name, field["default"], reading)
        self._open_records.pop()
        for name, default in {} if self._learns else evolution.defaults.get(path, {}).items():
            if name not in stored:
                fields.append({"name": name, "type": constant(default.value)})
                kinds.append((name, default.arrow))
        return Reading(self._named_anew("record", fields=fields), pa.struct(kinds))

    @contextlib.contextmanager
    def _inside(self, *names: str) -> Iterator[None]:
        outer, self._path = self._path, (*self._path, *names)
        yield
        self._path = outer

    def _note_default(self, name: str, default: Any, reading: Reading) -> None:
        # Writers seldom check a default. One that does not fit its type counts as none.
        unfit = (StopIteration, LookupError, TypeError, AttributeError, ValueError, OverflowError)
        with contextlib.suppress(*unfit, pa.ArrowException):
            value = decoded_default(default, reading.avro)
            pa.array([value], reading.arrow)
            self._evolution.defaults.setdefault(self._path, {})[name] = Default(
                value, reading.arrow
            )

    def _union(self, branches: list[Any], namespace: str, depth: int) -> Reading:
        labels = _labels(branches)
        has_choice = sum(label != "null" for label in labels) > 1
        readings = []
        for label, branch in zip(labels, branches, strict=True):
            with self._inside(*[label] * has_choice):
                readings.append(self.reading(branch, namespace, depth))
        kinds = [arrow for _, arrow in readings if arrow != pa.null()]
        if len(kinds) <= 1 or (len(kinds) == 2 and frozenset(kinds) in _WIDENED):
            arrow = _WIDENED.get(frozenset(kinds)) or next(iter(kinds), pa.null())
            return Reading([avro for avro, _ in readings], arrow)
        # A record of one field is encoded as the field alone, so this labels each value for free.
        members, fields = [], []
        for label, (avro, arrow) in zip(labels, readings, strict=True):
            if arrow == pa.struct([]):
                # A record with no fields only marks its branch, and few formats could store it.
                avro, arrow = constant(True), pa.bool_()
            if arrow != pa.null():
                avro = self._named_anew("record", BRANCH, fields=[{"name": label, "type": avro}])
                fields.append((label, arrow))
            members.append(avro)
        return Reading(members, pa.struct(fields))


def _labels(branches: list[Any]) -> list[str]:
    """Each branch's name, with its namespace if another has the same."""
    names = [b if isinstance(b, str) else str(b.get("name", b["type"])) for b in branches]
    counts = Counter(names)
    return [
        (
            f"{branch['namespace']}.{name}"
            if counts[name] > 1 and isinstance(branch, dict) and "namespace" in branch
            else name
        ).replace(".", "_")
        for name, branch in zip(names, branches, strict=True)
    ]
