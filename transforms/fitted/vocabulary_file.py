"""A vocabulary's file: how its header lays out the ids, and the tables that it is loaded into."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from recordmill.engine.compute._text_table import find_each
from recordmill.engine.compute.lists import null_like
from recordmill.errors import DataError
from recordmill.io_connectors.datasets.features import class_label
from recordmill.schema import first_repeat, is_list
from recordmill.transforms.fitted.header import file_header, read_header, reporting_damage
from recordmill.transforms.fitted.values_file import (
    ENTRY,
    Places,
    as_text,
    read_values,
    require_room,
)

KIND = "vocabulary"
# Every shard holds their names.
_MOST_LABELS = 50_000


@dataclass(frozen=True)
class Layout:
    groups: Mapping[str, str]
    """For each column, the name under which its values are listed."""
    sizes: Mapping[str, int]
    """By group, how many values are listed."""
    unknown: str
    reserved: int | list[str] = 0
    first_sizes: Mapping[str, int] | None = None
    """With `unknown: last`: by group, how many values stand before the unknown id."""

    @classmethod
    def of(cls, header: Mapping[str, Any]) -> Layout:
        columns, reserved = header["columns"], header.get("reserved", 0)
        groups = {name: own.get("group", name) for name, own in columns.items()}
        sizes = {groups[name]: _whole(own["size"]) for name, own in columns.items()}
        fixed = {groups[n]: own["unknown_id"] for n, own in columns.items() if "unknown_id" in own}
        set_aside = _whole(_count(reserved))
        first_sizes = {group: _whole(own - set_aside) for group, own in fixed.items()}
        return cls(groups, sizes, header["unknown"], reserved, first_sizes)

    @property
    def tokens(self) -> list[str]:
        return self.reserved if isinstance(self.reserved, list) else []

    def unknown_place(self, group: str) -> int:
        """How many of the group's values get an id below the unknown one."""
        if self.unknown == "first":
            return 0
        fixed = self.first_sizes if self.unknown == "last" else None
        return (fixed or {}).get(group, self.sizes[group])

    def header(self, columnar: bool) -> dict[str, Any]:
        columns = {name: {"size": self.sizes[group]} for name, group in self.groups.items()}
        is_shared = any(name != group for name, group in self.groups.items())
        if not (columnar or is_shared or self.reserved or self._has_grown_past_unknown):
            return file_header(KIND, columns, unknown=self.unknown)
        described: dict[str, dict[str, Any]] = {}
        for name, group in self.groups.items():
            ids = _count(self.reserved) + self.sizes[group] + (self.unknown != "error")
            described[name] = {"size": self.sizes[group], "group": group, "num_ids": ids}
            if self.unknown != "error":
                described[name]["unknown_id"] = _count(self.reserved) + self.unknown_place(group)
        return file_header(KIND, described, 2, unknown=self.unknown, reserved=self.reserved)

    @property
    def _has_grown_past_unknown(self) -> bool:
        places = ((self.unknown_place(group), size) for group, size in self.sizes.items())
        return self.unknown == "last" and any(place != size for place, size in places)


def _whole(count: Any) -> int:
    if not (isinstance(count, int) and 0 <= count <= 1 << 32):
        raise ValueError("a count or an id is out of range")
    return count


def _count(reserved: int | list[str]) -> int:
    return len(reserved) if isinstance(reserved, list) else reserved


class Ids:
    """One group's ids."""

    def __init__(self, layout: Layout, group: str) -> None:
        self.places = Places(layout.sizes[group])
        self._reserved = _count(layout.reserved)
        self._unknown_place = layout.unknown_place(group)
        self._may_be_unknown = layout.unknown != "error"
        self._tokens = Places(len(layout.tokens))
        self._tokens.add(pa.array(layout.tokens, pa.string()))

    @property
    def are_places(self) -> bool:
        """Whether each value's id is its place in the file, and 0 if it has none."""
        return self._may_be_unknown and not (self._unknown_place or self._reserved)

    def encode(self, values: pa.Array, column: str, counts: bool) -> tuple[pa.Array, int]:
        """The values' ids and, if it `counts`, how many were unknown."""
        texts = as_text(values, column)
        ids = places = self.places.find(texts)
        if self._unknown_place:
            ids = np.where(places, places - (places <= self._unknown_place), self._unknown_place)
        if self._reserved:
            ids = ids + self._reserved
        if self._tokens.size:
            tokens = self._tokens.find(texts)
            ids, places = np.where(tokens, tokens - 1, ids), places | tokens
        if self._may_be_unknown and not counts:
            return null_like(ids, values), 0
        unknown = len(places) - int(np.count_nonzero(places)) - texts.null_count
        if unknown and not self._may_be_unknown:
            first = texts.filter(places == 0).drop_null()[0].as_py()
            reason = f"{first[:80]!r} is not in the vocabulary, and `unknown` is error."
            raise DataError(reason, column=column)
        return null_like(ids, values), unknown


def stacked_encoder(groups: Sequence[Ids]) -> Callable[[pa.Array], pa.Array]:
    """`encode` for a column of text for each group, end to end. Their ids must be places."""
    tables = [ids.places.table for ids in groups]
    return lambda texts: null_like(find_each(tables, texts), texts)


def load_ids(path: str) -> dict[str, Ids]:
    """By column."""
    header = read_header(path, KIND)
    with reporting_damage(KIND):
        layout = Layout.of(header)
        require_room(path, layout.sizes.values())
        tables = {group: Ids(layout, group) for group in layout.sizes}
        for group, entries in read_values(path, header, ENTRY):
            tables[group].places.add(entries["value"])
        for table in tables.values():
            table.places.require_full()
    return {name: tables[group] for name, group in layout.groups.items()}


def label_feature(column: str, kind: pa.DataType, path: str) -> Any:
    """The `ClassLabel` that names each id of a column of this type, unless there are too many."""
    header = read_header(path, KIND)
    with reporting_damage(KIND):
        layout = Layout.of(header)
        group, reserved = layout.groups.get(column), _count(layout.reserved)
        if group is None or layout.sizes[group] + reserved > _MOST_LABELS:
            return None
        listed = (part for own, part in read_values(path, header, ENTRY) if own == group)
        names = [name for part in listed for name in part["value"].to_pylist()]
    if layout.unknown != "error":
        names.insert(layout.unknown_place(group), "(unknown)")
    names = [*(layout.tokens or (f"(reserved {id})" for id in range(reserved))), *names]
    feature = class_label(names)
    while is_list(kind):
        feature, kind = [feature], kind.value_type
    return None if first_repeat(names) is not None else feature
