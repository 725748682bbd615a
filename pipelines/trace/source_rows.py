"""A source's rows: those that meet a condition, and where in its file each one stands."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from recordmill.contracts import Source, Split
from recordmill.engine.logical.plan import LogicalNode
from recordmill.engine.physical.row_ids import row_ids
from recordmill.engine.runtime.partition_spec import SplitInput
from recordmill.engine.runtime.row_names import MOST_ROWS_PER_SPLIT
from recordmill.engine.runtime.task import Task
from recordmill.engine.sql.expressions import Expressions
from recordmill.errors import DataError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.file_source import FileSource, FileSplit
from recordmill.io_connectors.datasets.origins import Rejects, places_in
from recordmill.io_connectors.in_process import settle
from recordmill.pipelines.trace.probes import Probes, Records
from recordmill.transforms.rows.filters import holds

Place = dict[str, Any]
"""`file`, and `line` or `record`, which count from 1."""


class SourceRows:
    def __init__(self, probes: Probes, node: LogicalNode, all_files: bool = False) -> None:
        """With `all_files`, also those in folders that a filter spares the job from listing."""
        self._probes, self._node, self._plan = probes, node, node.scan.plan
        if all_files and hasattr(node.spec, "list_files"):
            listed = {file.name for file in node.spec.list_files().files}
            self._plan = self._plan if listed <= self._plan.inputs.keys() else settle(node.spec)
        self._ids = row_ids(node.spec, self._plan.splits)
        operator = probes.operator_at(node.outputs[0])
        assert operator
        self._parsed = self._schema(operator.schema.names)

    def _schema(self, names: Sequence[str]) -> pa.Schema:
        schema = self._plan.schema
        return pa.schema([field for field in schema if field.name in names], schema.metadata)

    def matching(self, condition: Expressions, most: int) -> tuple[Records, Records]:
        """The first ids, one more than `most` if there are. And whether the job reads each."""
        node, schema = self._node, self._schema([*self._parsed.names, *condition.uses])
        inputs = [
            SplitInput(node.name, node.spec, schema, split, number, self._ids[number])
            for number, split in enumerate(self._plan.splits)
        ]
        find = functools.partial(_matching, condition, self._parsed, most + 1)
        by_split = self._probes.job.each_item(inputs, node.name, find)
        splits = enumerate(node.scan.plan.splits)
        read = {split.file for number, split in splits if number not in node.scan.skipped}
        is_read = np.repeat([one.split.file in read for one in inputs], list(map(len, by_split)))
        ids = np.concatenate([np.empty(0, np.uint64), *by_split])
        return ids[: most + 1], is_read.astype(bool)[: most + 1]

    def places(self, ids: Records) -> dict[int, Place]:
        """By id."""
        places: dict[int, Place] = {}
        by_file: dict[str | None, list[tuple[Split, dict[int, int]]]] = {}
        for split, first in zip(self._plan.splits, self._ids, strict=True):
            if isinstance(split, FileSplit) and not isinstance(first, int):
                pairs = zip(first.tolist(), map(storage.display, split.row_files()), strict=True)
                places |= {id: {"file": file} for id, file in pairs if id in ids}
                continue
            numbers = ids - np.uint64(first)
            within = numbers < MOST_ROWS_PER_SPLIT
            asked = dict(zip(ids[within].tolist(), numbers[within].tolist(), strict=True))
            by_file.setdefault(split.file, []).append((split, asked))
        files = [splits for splits in by_file.values() if any(asked for _, asked in splits)]
        name = next(iter(self._plan.inputs), None)
        locate = functools.partial(_places, self._node.spec, self._parsed, name)
        for found in self._probes.job.each_item(files, self._node.name, locate):
            places |= found
        return places


def _matching(
    condition: Expressions, parsed: pa.Schema, most: int, input: SplitInput, task: Task
) -> Records:
    found, count = [np.empty(0, np.uint64)], 0
    for rows in input.read(task):
        count += rows.size
        if sum(map(len, found)) < most:
            found.append(rows.ids[holds(condition, rows, task.context())[0]])
    # A row's id goes by the sound rows before it, and the job may not parse what the condition
    # does.
    if input.source.reject_budget and input.schema != parsed:
        batches = input.source.read(input.split, parsed, Rejects())
        if count != sum(map(len, batches)):
            reason = "--where uses a column that has bad values, and that the job does not read."
            raise DataError(f"{reason} Choose the rows by another.", file=input.split.file)
    return np.concatenate(found)[:most]


def _places(
    source: Source,
    schema: pa.Schema,
    name: str | None,
    splits: Sequence[tuple[Split, dict[int, int]]],
    task: Task,
) -> dict[int, Place]:
    """`splits` are those of one file, each with its rows that are asked for: id to number."""
    last = max(number for number, (_, asked) in enumerate(splits) if asked)
    places, before = {}, 0
    if isinstance(source, FileSource):
        source, schema = source.without_origin(splits[0][0], schema)
    for split, asked in splits[: last + 1]:
        columns, before = places_in(source, split, schema, before)
        task.staging_area.heartbeat()
        for id, number in asked.items():
            places[id] = {"file": split.file or name} | {
                k: int(v[number]) for k, v in columns.items()
            }
    return places
