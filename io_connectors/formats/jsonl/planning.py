"""From what the records hold to a source's plan."""

from __future__ import annotations

import re
from collections.abc import Mapping

import pyarrow as pa

from recordmill.errors import DataError, suggestion
from recordmill.io_connectors.codecs.json_values._spans import Value
from recordmill.io_connectors.codecs.json_values.decoding import Guess
from recordmill.io_connectors.codecs.json_values.inference import Typist
from recordmill.io_connectors.codecs.json_values.plans import Choice, JsonPlan
from recordmill.io_connectors.codecs.json_values.shape import MAX_FIELDS, Shape
from recordmill.io_connectors.codecs.json_values.spelling import Spelling
from recordmill.schema import JSON

_RECORD = Spelling(is_record=True).on(pa.field("record", JSON))


def plan_columns(
    shape: Shape, declared: Mapping[str, pa.DataType], complete: bool
) -> tuple[JsonPlan, Guess | None]:
    """A plan that lacks only its splits, and what they must check if `shape` is a sample's."""
    if shape.is_map or (shape.firsts and not (shape.keys or declared)):
        return _without_columns(shape, declared), None
    plain, exact = Typist(declared, "plain"), Typist(declared, "exact")
    schema, stored = plain.schema(shape), Typist(declared, "stored").schema(shape)
    queried = Typist(declared, "queried").schema(shape)
    choices = {
        field.name: Choice(
            exact=field,
            stored=stored.field(field.name),
            queried=queried.field(field.name),
            plain_warnings=plain.warnings.get(field.name, ()),
            exact_warnings=exact.warnings.get(field.name, ()),
            losses=plain.losses.get(field.name, ()),
        )
        for usual, field in zip(schema, exact.schema(shape), strict=True)
        if field != usual
    }
    warnings = [warning for some in plain.warnings.values() for warning in some]
    if complete and shape.keys:
        unseen = (name for name in declared if name not in plain.seen_paths)
        warnings += [f"No record has the key '{n}'. {suggestion(n, shape.keys)}" for n in unseen]
    guess = None if complete else Guess(frozenset(shape.keys), plain.also_holds, plain.needs_all)
    plan = JsonPlan(
        schema=schema,
        splits=[],
        inputs={},
        guessed=not complete,
        warnings=warnings,
        choices=choices,
    )
    return plan, guess


def _without_columns(shape: Shape, declared: Mapping[str, pa.DataType]) -> JsonPlan:
    if not shape.is_map and Value.INVALID in shape.firsts:
        file, line = shape.firsts[Value.INVALID]
        raise DataError("no line holds a JSON object with a key.", file=file, line=line)
    cause = f"more than {MAX_FIELDS:,} different keys" if shape.is_map else "no keys"
    result = "only those in `schema` are read" if declared else "each is the json column 'record'"
    warning = f"{shape.firsts[Value.OBJECT][0]}: the records have {cause}, so {result}."
    schema = pa.schema(declared or [_RECORD])
    return JsonPlan(schema=schema, splits=[], inputs={}, warnings=[warning], choices={})


def whole_table_in_one(shape: Shape) -> DataError | None:
    """The error for a `.json` file whose first object may hold the records, and not be one."""
    file = shape.firsts[Value.OBJECT][0]
    if shape.counts[Value.OBJECT] > 1 or not re.search(r"(?i)\.json(\.\w+)?$", file):
        return None
    listing = [key for key, child in shape.keys.items() if child.items and child.items.has_keys]
    if listing:
        advice = f"If the records are in '{listing[0]}', set `at` to that, with `read_json`."
    elif all(child.has_keys or child.items for child in shape.keys.values()):
        advice = 'If pandas wrote it, save it again with orient="records".'
    else:
        return None
    reason = (
        f"it holds one object, which may be a whole table. {advice} To read it as one row, "
        f"declare '{(listing or list(shape.keys))[0]}' in `schema`, for example as json."
    )
    return DataError(reason, file=file)
