"""Which rows of a step's output come from which rows of an input. It goes by the step's facts."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from recordmill.batches import distinct, list_items, list_offsets
from recordmill.engine.compute.batch import Batch, with_columns, with_fields
from recordmill.engine.compute.fields import match_fields, named_values
from recordmill.engine.compute.hashing import key_hash
from recordmill.engine.compute.lists import for_each_item, map_items, with_item_type
from recordmill.engine.logical.bound_step import ColumnRef
from recordmill.engine.logical.pipeline import Port
from recordmill.engine.logical.plan import LogicalNode
from recordmill.engine.physical.operators import Map
from recordmill.engine.runtime.task import TaskContext
from recordmill.errors import ConfigError
from recordmill.pipelines.trace import opaque
from recordmill.pipelines.trace.link_records import (
    MOST_UNCERTAIN,
    NO_LINKS,
    Wanted,
    first_of_each,
    links,
)
from recordmill.pipelines.trace.probes import Change, Probes, Records, is_among, pairs_of
from recordmill.schema import is_list

_KEYED = np.dtype([("id", np.uint64), ("key", np.uint64)])


def links_of(
    probes: Probes, node: LogicalNode, number: int, part: str, wanted: Wanted
) -> Records | None:
    """Between an input and a part of the output. None if the step only consults that input."""
    rows, port = node.rows, Port(node.name, part)
    if node.inputs[number] not in node.column_inputs or (
        number and rows.other_inputs == "consulted"
    ):
        return None
    is_opaque = any(column.kind == "opaque" for column in node.bound.columns.values())
    if rows.ids == "kept" and not number:
        return _by_id(probes, node, port, wanted)
    operator = probes.operator_at(port)
    if is_opaque and node.is_row_wise and operator and isinstance(operator.operator, Map):
        return opaque.links_by_halving(probes, operator, wanted)
    for marking in () if is_opaque else (_extra_column, _in_place_of_values):
        if (marked := marking(probes, node, number, part)) is not None:
            changes, columns = marked
            find = functools.partial(_marked_links, columns, wanted)
            return probes.collect(probes.rebuilt(node, changes, part), find, NO_LINKS)
    if rows.ids == "kept":
        return None
    return _by_key(
        probes, node, number, port, wanted, is_exact=rows.ids == "by key" and not is_opaque
    )


def _by_id(probes: Probes, node: LogicalNode, port: Port, wanted: Wanted) -> Records:
    ids = wanted.ids
    if not wanted.are_children and (node.rows.count != "same" or len(node.outputs) > 1):
        operator, find = probes.operator_at(port), functools.partial(_present, ids)
        ids = probes.collect(operator, find, ids[:0]) if operator else ids[:0]
    return links(ids, ids)


def _present(ids: Records, rows: Batch) -> Records:
    return rows.ids[is_among(rows.ids, ids)]


_Marking = tuple[dict[int, Change], list[str]]
"""How to put an input's ids into a column, and the output columns in which they then are."""


def _extra_column(probes: Probes, node: LogicalNode, number: int, part: str) -> _Marking | None:
    """For a step that passes on the columns that it does not know."""
    field = pa.field("recordmill row", pa.uint64())
    others = range(len(node.own_inputs)) if node.rows.other_inputs == "merged" else [number]
    changes: dict[int, Change] = {n: functools.partial(_adding, field, n == number) for n in others}
    try:
        marked = probes.rebound(node, changes)
    except ConfigError:
        return None
    copies = [
        n
        for n, c in marked.bound.columns.items()
        if c.kind == "copied" and ColumnRef(number, field.name) in c.sources
    ]
    names = [name for name in copies or [field.name] if name in marked.schemas[part].names]
    return (changes, names) if names else None


def _adding(field: pa.Field, is_filled: bool, schema: pa.Schema) -> Any:
    return schema.append(field), functools.partial(_with_ids, field, is_filled)


def _with_ids(field: pa.Field, is_filled: bool, rows: Batch, _: TaskContext) -> Batch:
    ids = pa.array(rows.ids) if is_filled else pa.nulls(rows.size, field.type)
    return Batch(rows.data.append_column(field, ids), rows.ids)


def _in_place_of_values(
    probes: Probes, node: LogicalNode, number: int, part: str
) -> _Marking | None:
    """For a step that cuts and joins a column's values, and whose cuts do not depend on them."""
    made = node.bound.columns
    deciding = {ref.name for column in made.values() for ref in column.sources[1:]}
    deciding |= {*node.rows.key, node.rows.time or ""}
    given = probes.operator_at(node.inputs[number])
    firsts = {
        name: c.sources[0] for name, c in made.items() if c.kind == "rearranged" and c.sources
    }
    for source in dict.fromkeys(firsts.values()):
        if (
            source.input == number
            and source.name not in deciding
            and given
            and source.name in given.schema.names
        ):
            changes: dict[int, Change] = {number: functools.partial(_replacing, source.name)}
            schema = probes.rebound(node, changes).schemas[part]
            kinds = {name: schema.field(name).type for name in firsts if firsts[name] == source}
            return changes, [
                n for n, kind in kinds.items() if with_item_type(kind, pa.uint64()) == kind
            ]
    return None


def _replacing(name: str, schema: pa.Schema) -> Any:
    changed = with_fields(
        schema, [pa.field(name, with_item_type(schema.field(name).type, pa.uint64()))]
    )
    return changed, functools.partial(_ids_for_values, name, changed)


def _ids_for_values(name: str, schema: pa.Schema, rows: Batch, _: TaskContext) -> Batch:
    ids = pa.array(for_each_item(rows.ids, rows.data[name]))
    return with_columns(rows, schema, {name: map_items(rows.data[name], lambda _: ids)})


def _marked_links(names: Sequence[str], wanted: Wanted, rows: Batch) -> Records:
    found = [NO_LINKS]
    for name in names:
        column, children = rows.data[name], rows.ids
        if is_list(column.type):
            found.append(_runs(column, children, has_positions=len(names) == 1))
        else:
            is_valid = column.is_valid().to_numpy(zero_copy_only=False)
            found.append(links(column.drop_null().to_numpy(), children[is_valid]))
    return wanted.among(np.concatenate(found))


def _runs(lists: pa.Array, children: Records, has_positions: bool) -> Records:
    """A link for each run of equal ids within a list."""
    offsets, items = list_offsets(lists), list_items(lists)
    while is_list(items.type):
        offsets, items, has_positions = list_offsets(items)[offsets], list_items(items), False
    parents = items.fill_null(0).to_numpy()
    starts = distinct(np.flatnonzero(parents[1:] != parents[:-1]) + 1, offsets)
    starts, stops = starts[:-1], starts[1:]
    rows = np.searchsorted(offsets, starts, "right") - 1
    found = links(parents[starts], children[rows])
    if has_positions:
        found["start"], found["stop"] = starts - offsets[rows], stops - offsets[rows]
    return found[parents[starts] != 0]


def _by_key(
    probes: Probes, node: LogicalNode, number: int, port: Port, wanted: Wanted, is_exact: bool
) -> Records:
    """Each row is linked to all that have its key. With no key to go by, to all."""
    given, made = probes.operator_at(node.inputs[number]), probes.operator_at(port)
    if not (given and made):
        return NO_LINKS
    try:
        key = [str(path) for path in match_fields(given.schema, node.rows.key, "key")]
        match_fields(made.schema, key, "key")
    except ConfigError:
        key, is_exact = [], False
    near, far = (made, given) if wanted.are_children else (given, made)
    none = np.empty(0, _KEYED)
    known = probes.collect(near, functools.partial(_keyed, key, "id", wanted.ids), none)
    others = probes.collect(
        far, functools.partial(_keyed, key, "key", distinct(known["key"])), none
    )
    others = others if is_exact else first_of_each(others, "key", MOST_UNCERTAIN)
    ones, twos = pairs_of(known["key"], others["key"])
    return wanted.links(known["id"][ones], others["id"][twos], is_exact)


def _keyed(key: Sequence[str], field: str, wanted: Records, rows: Batch) -> Records:
    found = np.empty(rows.size, _KEYED)
    found["id"], found["key"] = rows.ids, key_hash(named_values(rows.data, key), rows.size)
    return found[is_among(found[field], wanted)]
