"""`recordmill.diff`: how two datasets differ, whatever the order of their rows.

Each row becomes a record of hashes. Those are divided on disk, so memory does not follow the data.
"""

from __future__ import annotations

import dataclasses
import itertools
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from recordmill import resources
from recordmill.batches import groups
from recordmill.engine.compute.fields import FieldPath
from recordmill.engine.compute.hashing import key_hash
from recordmill.errors import ConfigError
from recordmill.pipelines.audit.buckets import Records, by_hash
from recordmill.pipelines.audit.comparable import common_type, conformed
from recordmill.pipelines.audit.dataset import Dataset
from recordmill.pipelines.table_view import cell_text, json_rows
from recordmill.schema import describe_schema

_EXAMPLES = 5
_NO_ROW = np.iinfo(np.int64).max
_Typed = Mapping[FieldPath, pa.DataType]


@dataclass(kw_only=True, repr=False)
class Difference:
    """It is true if the datasets differ. Rows count from 0, as for `trace`."""

    added: int = 0
    removed: int = 0
    changed: int = 0
    """Rows with one key and other values. With no key, such a row is removed and added."""
    unchanged: int = 0
    columns: dict[str, int] = field(default_factory=dict)
    """For each column that has any, its changed rows."""
    schema: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The columns that are `added`, `removed`, or `changed` in their type."""
    examples: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.changed or any(self.schema.values()))

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        return dataclasses.asdict(self)

    def __repr__(self) -> str:
        lines = [
            f"column {what}: {name} ({kind if isinstance(kind, str) else ' to '.join(kind)})"
            for what, columns in self.schema.items()
            for name, kind in columns.items()
        ]
        for what, examples in self.examples.items():
            lines += [f"{what}: {_example_text(example)}" for example in examples]
        lines += [f"{name}: {rows:,} changed" for name, rows in self.columns.items()]
        counts = (f"{getattr(self, w):,} {w}" for w in ("added", "removed", "changed", "unchanged"))
        return "\n".join([*lines, ", ".join(counts)])


def _example_text(example: Mapping[str, Any]) -> str:
    shown = example.get("key") or example["values"]
    text = ", ".join(f"{n}={cell_text(v)}" for n, v in itertools.islice(shown.items(), 6))
    changes = example.get("changes", {}).items()
    return f"row {example['row']:,}: {text}" + "".join(
        f"; {name}: {cell_text(old)} to {cell_text(new)}" for name, (old, new) in changes
    )


def diff(
    old: str | os.PathLike[str], new: str | os.PathLike[str], key: str | Sequence[str] = ()
) -> Difference:
    """Compares two datasets of any formats that can be read. Rows with equal `key` are one row."""
    names = [key] if isinstance(key, str) else key
    return difference(Dataset(os.fspath(old)), Dataset(os.fspath(new)), names)


def difference(old: Dataset, new: Dataset, key: Sequence[str]) -> Difference:
    result = Difference(schema=_schema_changes(old.schema, new.schema))
    shared = (FieldPath((name,)) for name in old.schema.names if name in new.schema.names)
    kinds = {path: common_type(old.type_of(path), new.type_of(path)) for path in shared}
    columns = {path: kind for path, kind in kinds.items() if kind is not None}
    keys = dict(_key_type(old, new, name) for name in key)
    values = {path: kind for path, kind in columns.items() if path not in keys} if key else {}
    if not (keys or columns):
        result.added, result.removed = new.rows, old.rows
        return result
    dtype = np.dtype(
        [
            ("hash", "u8"),
            ("check", "u8"),
            ("rows", "i8", 2),
            ("first", "i8", 2),
            ("values", "u8", (len(values),)),
        ]
    )
    blocks = (
        block
        for side, dataset in enumerate((old, new))
        for block in _records(dataset, side, keys or columns, values, dtype)
    )
    changed = Counter[str]()
    firsts: dict[str, list[Any]] = {"removed": [], "added": [], "changed": []}
    for partition in by_hash(blocks, dtype):
        if key:
            found, by_column = _paired(partition, dtype, (old, new))
            changed.update(dict(zip(map(str, values), by_column.tolist(), strict=True)))
        else:
            found = _counted(partition, dtype)
        for what, (count, rows) in found.items():
            setattr(result, what, getattr(result, what) + count)
            if what in firsts:
                firsts[what] = sorted([*firsts[what], *_least(rows)])[:_EXAMPLES]
    result.columns = {name: rows for name, rows in changed.items() if rows}
    result.examples = _examples(old, new, list(keys), values, firsts)
    result.warnings = list(dict.fromkeys([*old.warnings, *new.warnings]))
    return result


def _schema_changes(old: pa.Schema, new: pa.Schema) -> dict[str, dict[str, Any]]:
    before, after = describe_schema(old), describe_schema(new)
    return {
        "removed": {name: kind for name, kind in before.items() if name not in after},
        "added": {name: kind for name, kind in after.items() if name not in before},
        "changed": {
            n: [kind, after[n]] for n, kind in before.items() if after.get(n, kind) != kind
        },
    }


def _key_type(old: Dataset, new: Dataset, name: str) -> tuple[FieldPath, pa.DataType]:
    path, other = (dataset.field(name, "key") for dataset in (old, new))
    if (kind := common_type(old.type_of(path), new.type_of(other))) is None or path != other:
        raise ConfigError(f"the two have no type in common for the key '{name}'. Cast it in one.")
    return path, kind


def _records(
    dataset: Dataset, side: int, keys: _Typed, values: _Typed, dtype: np.dtype[Any]
) -> Iterator[Records]:
    for numbers, arrays in dataset.read([*keys, *values]):
        arrays = list(map(conformed, arrays, [*keys.values(), *values.values()]))
        records = np.zeros(len(numbers), dtype)
        for seed, name in enumerate(("hash", "check")):
            records[name] = key_hash(arrays[: len(keys)], len(numbers), seed)
        records["rows"][:, side], records["first"] = 1, _NO_ROW
        records["first"][:, side] = numbers - 1
        for number, column in enumerate(arrays[len(keys) :]):
            records["values"][:, number] = key_hash([column], len(numbers))
        yield records


def _merged(partition: Iterable[Records], dtype: np.dtype[Any]) -> Records:
    """A record for each key, with each side's count and first row, and 0 for values that agree.

    It goes by a few blocks at a time, since one row may be there a billion times.
    """
    merged = np.empty(0, dtype)
    for blocks in groups(partition, lambda block: block.nbytes, resources.sizes().partition):
        records = np.concatenate([merged, *blocks])
        if not len(records := records[np.lexsort((records["check"], records["hash"]))]):
            continue
        differs = (np.diff(records["hash"]) != 0) | (np.diff(records["check"]) != 0)
        starts = np.flatnonzero(np.append(True, differs))
        merged = records[starts]
        for name, how in {"rows": np.add, "first": np.minimum, "values": np.bitwise_xor}.items():
            merged[name] = how.reduceat(records[name], starts) if records[name].size else 0
    return merged


_Found = dict[str, tuple[int, Records]]
"""For each outcome, its count, and its rows' numbers in the two datasets."""


def _counted(partition: Iterable[Records], dtype: np.dtype[Any]) -> _Found:
    merged = _merged(partition, dtype)
    gained = merged["rows"][:, 1] - merged["rows"][:, 0]
    return {
        "removed": (int(-gained[gained < 0].sum()), merged["first"][gained < 0][:, [0, 0]]),
        "added": (int(gained[gained > 0].sum()), merged["first"][gained > 0][:, [1, 1]]),
        "unchanged": (int(merged["rows"].min(axis=1).sum()), merged["first"]),
    }


def _paired(
    partition: Iterable[Records], dtype: np.dtype[Any], datasets: Sequence[Dataset]
) -> tuple[_Found, Records]:
    """With the changed rows of each column."""
    merged = _merged(partition, dtype)
    for row, side in np.argwhere(merged["rows"] > 1)[:1].tolist():
        raise ConfigError(
            f"{merged['rows'][row, side]:,} rows have the key of row "
            f"{merged['first'][row, side]:,}, "
            "so it is unclear which has changed. Add columns to the key, or give none.",
            file=datasets[side].name,
        )
    in_old, in_new = merged["rows"].T.astype(bool)
    differs = merged["values"][in_old & in_new] != 0
    is_changed = differs.any(axis=1)
    rows = {
        "removed": merged["first"][~in_new][:, [0, 0]],
        "added": merged["first"][~in_old][:, [1, 1]],
        "changed": merged["first"][in_old & in_new][is_changed],
        "unchanged": merged["first"][in_old & in_new][~is_changed],
    }
    return {what: (len(own), own) for what, own in rows.items()}, differs.sum(axis=0)


def _least(pairs: Records) -> list[list[int]]:
    least: list[list[int]] = pairs[np.argsort(pairs[:, 0])[:_EXAMPLES]].tolist()
    return least


def _examples(
    old: Dataset,
    new: Dataset,
    key: list[FieldPath],
    values: _Typed,
    firsts: Mapping[str, list[Any]],
) -> dict[str, list[dict[str, Any]]]:
    before = _rows_of(old, {pair[0] for what in ("removed", "changed") for pair in firsts[what]})
    after = _rows_of(new, {pair[1] for what in ("added", "changed") for pair in firsts[what]})

    def shown(row: pa.RecordBatch) -> dict[str, Any]:
        return json_rows(pa.Table.from_batches([row]))[0]

    def change(first: int, second: int) -> dict[str, Any]:
        rows = before[first], after[second]
        names = [
            str(path)
            for path, kind in values.items()
            if len({int(key_hash([conformed(path.values(row), kind)], 1)[0]) for row in rows}) > 1
        ]
        named = pa.record_batch({str(path): path.values(rows[1]) for path in key})
        changes = {name: [shown(row).get(name) for row in rows] for name in names}
        return {"row": second, "old_row": first, "key": shown(named), "changes": changes}

    return {
        "removed": [{"row": row, "values": shown(before[row])} for row, _ in firsts["removed"]],
        "added": [{"row": row, "values": shown(after[row])} for _, row in firsts["added"]],
        "changed": list(itertools.starmap(change, firsts["changed"])),
    }


def _rows_of(dataset: Dataset, rows: set[int]) -> dict[int, pa.RecordBatch]:
    found: dict[int, pa.RecordBatch] = {}
    paths = [FieldPath((name,)) for name in dataset.schema.names]
    for numbers, arrays in dataset.read(paths) if rows else ():
        batch, first = pa.record_batch(arrays, schema=dataset.schema), int(numbers[0]) - 1
        found |= {row: batch.take([row - first]) for row in rows if 0 <= row - first < len(batch)}
        if len(found) == len(rows):
            break
    return found
