"""What a `check` measures of its rows. It is kept with the dataset, for the next run's check."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from recordmill.batches import coalesce
from recordmill.engine.compute.batch import Stream, anonymous
from recordmill.engine.compute.distributions import Distribution
from recordmill.engine.compute.fields import find_field, named_values
from recordmill.engine.physical.build_context import BroadcastRef
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.errors import DataError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.checksums import verify_file
from recordmill.io_connectors.datasets.locating import Located, locate
from recordmill.schema import describe_schema, parse_type

FORMAT_VERSION = 1
ATTACHMENT = "_statistics/check.json"
FACT = "statistics"
_BLOCK_BYTES = 8 << 20
_PART = pa.schema([("statistics", pa.binary())])


@dataclass
class Statistics:
    step: str
    schema: dict[str, str]
    rows: int
    columns: dict[str, Distribution]

    @classmethod
    def parse(cls, content: bytes) -> Statistics:
        stored = json.loads(content)
        if (version := stored["format_version"]) > FORMAT_VERSION:
            raise DataError(f"statistics of format version {version} need a newer recordmill.")
        columns = {name: Distribution.from_json(own) for name, own in stored["columns"].items()}
        return cls(stored["step"], stored["schema"], stored["rows"], columns)

    def to_json(self) -> bytes:
        columns = {name: own.to_json() for name, own in self.columns.items()}
        stored = {"format_version": FORMAT_VERSION, **vars(self), "columns": columns}
        return json.dumps(stored).encode() + b"\n"

    def measure(self, batches: Iterable[pa.RecordBatch]) -> None:
        names = list(self.columns)
        narrow = (pa.record_batch(named_values(one, names), names=names) for one in batches)
        for batch in coalesce(narrow, _BLOCK_BYTES):
            self.rows += batch.num_rows
            for name, own in self.columns.items():
                own.add(Distribution.of(batch.column(name)))


def _unmeasured(step: str, schema: dict[str, str], names: Iterable[str]) -> Statistics:
    return Statistics(step, schema, 0, {name: Distribution() for name in names})


def _joined(one: Statistics, other: Statistics) -> Statistics:
    columns = {name: own for name, own in one.columns.items() if name in other.columns}
    for name, own in columns.items():
        own.add(other.columns[name])
    return Statistics(other.step, other.schema, one.rows + other.rows, columns)


def measured(builder: PlanBuilder, names: Sequence[str]) -> BroadcastRef:
    """The file of the columns' statistics. The step's check gets them as the fact `FACT`."""
    measure = functools.partial(_measure, describe_schema(builder.schema), names)
    return builder.map_partitions(measure, _PART).broadcast(_save, str)


def _measure(
    schema: dict[str, str], names: Sequence[str], partition: Partition, context: TaskContext
) -> Stream:
    own = _unmeasured(context.label, schema, names)
    own.measure(rows.data for rows in partition)
    yield anonymous(pa.record_batch([[own.to_json()]], schema=_PART))


def _save(parts: Partition, context: TaskContext, target: str) -> None:
    stored = (one.as_py() for rows in parts for one in rows.data.column(0))
    whole = functools.reduce(_joined, map(Statistics.parse, stored))
    context.note(FACT, whole)
    storage.write_bytes(target, whole.to_json())


def earlier_statistics(
    folder: str, step: str, names: Sequence[str], measures: bool, present: Mapping[str, str]
) -> Statistics | None:
    """What the same check saw when it let that dataset pass, or else the dataset's own rows.

    Only a check that `measures` has left statistics. `present` is the schema to compare with.
    """
    if (found := locate(folder)) is None:
        return None
    if measures and (kept := _kept_with(found, step)):
        return functools.reduce(_joined, kept)
    schema = found.manifest.schema | found.manifest.partition_by
    if found.manifest.format in ("tfrecord", "array_record"):
        # These store any float as float32, so they cannot tell which it was.
        narrowed = {name: kind.replace("float64", "float32") for name, kind in present.items()}
        schema |= {name: present[name] for name in schema if schema[name] == narrowed.get(name)}
    own = _unmeasured(step, schema, (name for name in names if _holds(schema, name)))
    if own.columns:
        own.measure(_batches_of(folder, list(own.columns)))
    own.rows = found.manifest.rows
    return own


def _holds(schema: dict[str, str], name: str) -> bool:
    outer = {n: kind for n, kind in schema.items() if name.startswith(f"{n}.")}
    structs = {n: parse_type(kind) for n, kind in outer.items() if kind.startswith("struct<")}
    return name in schema or bool(find_field(pa.schema(structs), name))


def _kept_with(found: Located, step: str) -> list[Statistics]:
    """For each write that the dataset holds, if all have them and none holds other rows."""
    manifest, by_path = found.manifest, {}
    for stored in manifest.attachments:
        if stored.path.startswith("_statistics/"):
            verify_file(found.root, stored)
            by_path[stored.path] = Statistics.parse(found.read(stored))
    kept = []
    for paths in [write.attachments for write in manifest.writes] or [list(by_path)]:
        own = [by_path[path] for path in paths if path in by_path]
        # The only check may have been renamed, or moved and so numbered anew.
        own = [one for one in own if one.step == step] or (own if len(own) == 1 else [])
        if not own:
            return []
        kept += own
    return kept if all(write.whole for write in manifest.writes) else []


def _batches_of(folder: str, names: Sequence[str]) -> Iterable[pa.RecordBatch]:
    from recordmill.io_connectors.detect import open_source
    from recordmill.io_connectors.in_process import read_all, settle

    source = open_source(folder)[1]
    plan = settle(source)
    wanted = {path.column for name in names if (path := find_field(plan.schema, name))}
    schema = pa.schema([f for f in plan.schema if f.name in wanted], plan.schema.metadata)
    return read_all(source, replace(plan, schema=schema))
