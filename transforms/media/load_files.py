"""`LoadFiles`: the content of the file that each row names."""

from __future__ import annotations

import hashlib
import itertools
import os
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, replace
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pydantic

from recordmill import resources
from recordmill.batches import groups, items
from recordmill.engine.compute.batch import Batch, Stream, with_columns, with_fields
from recordmill.engine.compute.fields import FieldPath, require_field
from recordmill.engine.compute.lists import for_each_item, map_items, with_item_type
from recordmill.engine.compute.streams import in_slices
from recordmill.engine.logical.bound_step import BoundStep, Column, StepResources, reading
from recordmill.engine.logical.step import (
    KEEPS_SOME,
    ONE_TO_ONE,
    Fingerprint,
    SideData,
    Signature,
    Step,
    step,
)
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.rejects import RejectBudget
from recordmill.engine.runtime.row_names import RowNames
from recordmill.engine.runtime.task import RejectingContext, TaskContext
from recordmill.errors import ConfigError
from recordmill.io_connectors import storage
from recordmill.io_connectors.codecs.claimed_sizes import ValueLimit
from recordmill.io_connectors.datasets.dependencies import versions_below
from recordmill.io_connectors.datasets.manifest import is_inside
from recordmill.options import Location
from recordmill.schema import item_type
from recordmill.transforms.text.columns import text_field

_FILES_AT_ONCE = 64
_File = tuple[str | None, int]
"""A path and a size. A null has no path."""


@step
class LoadFiles(Step):
    """Adds the bytes of the file that each row names."""

    _wire_name = "LoadFiles"

    path_column: str
    """The column of paths, or of lists of them, below `root`. A null gives a null."""
    root: Location
    """The folder or URL. A path or link that leads out of it makes a bad row."""
    column: str = "content"
    """The new column's name."""
    max_file_bytes: ValueLimit = 256 << 20
    """The largest file to accept. By default 256 MiB."""
    max_bad_rows: pydantic.NonNegativeInt = 0
    """How many rows whose file cannot be had may go to `_rejects/` before the run fails."""
    watch: bool = True
    """List all of `root` first, so that a changed file makes the job stale."""

    def signature(self) -> Signature:
        return Signature(rows=KEEPS_SOME if self.max_bad_rows else ONE_TO_ONE)

    def fingerprint(self) -> Fingerprint:
        if not self.watch or storage.is_on_web(self.root):
            return replace(super().fingerprint(), doubt="it does not watch the files that it loads")
        listing = hashlib.sha256()
        for file in versions_below(self.root):
            listing.update(ascii(file).encode())
        return replace(super().fingerprint(), data=[SideData(self.root, listing.hexdigest())])

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        path = require_field(inputs[0], self.path_column, "path_column")
        if item_type(kind := path.field(inputs[0]).type) != pa.string():
            text_field(inputs[0], self.path_column, "path_column")
        if not (storage.is_on_web(self.root) or storage.exists(self.root)):
            raise ConfigError("no such folder.", key="root")
        options = self.root, self.column, self.max_file_bytes, self.max_bad_rows

        def build(context: BuildContext, builder: PlanBuilder) -> PlanBuilder:
            context.check(RejectBudget(context.label, self.max_bad_rows))
            load = _Load(path, *options, context.row_names(), context.schema)
            return builder.map(load, context.schema)

        return BoundStep(
            schema=with_fields(
                inputs[0], [pa.field(self.column, with_item_type(kind, pa.binary()))]
            ),
            reads=[reading([path.column])],
            columns={self.column: Column.of([path.column], definition="content")},
            # Nulls were once bad rows.
            revision=2 if self.max_bad_rows else 1,
            resources=StepResources(is_costly=True),
            drop_reason="it is a bad row",
            build=build,
        )


@dataclass(frozen=True)
class _Load:
    path: FieldPath
    root: str
    column: str
    max_bytes: int
    budget: int
    names: RowNames
    schema: pa.Schema

    def __call__(self, stream: Stream, context: TaskContext) -> Stream:
        for rows in in_slices(stream, _FILES_AT_ONCE):
            column, is_good = self.path.values(rows.data), np.ones(rows.size, bool)
            given, owners = items(column).to_pylist(), for_each_item(np.arange(rows.size), column)
            found = storage.in_parallel(self._found, given, self.root)
            with RejectingContext(
                context.task, context.label, self.budget, int(rows.ids[0])
            ) as own:
                for row, name, one in zip(owners, given, found, strict=True):
                    if isinstance(one, str) and is_good[row]:
                        reason, is_good[row] = f"{name!r} {one}, or raise max_bad_rows.", False
                        own.reject(self.names.error(reason, rows.ids[row], context, str(self.path)))
            files: list[list[_File]] = [[] for _ in is_good]
            for row, one in zip(owners, found, strict=True):
                files[row] += [] if isinstance(one, str) else [one]
            yield from self._loaded(rows.keep(is_good), list(itertools.compress(files, is_good)))
            context.task.staging_area.heartbeat()

    def _loaded(self, rows: Batch, files: Sequence[Sequence[_File]]) -> Stream:
        start = 0
        for group in groups(
            files, lambda own: sum(size for _, size in own), resources.sizes().batch
        ):
            paths, own = [path for row in group for path, _ in row], rows.slice(start, len(group))
            contents = pa.array(storage.in_parallel(_content, paths, self.root), pa.binary())
            column = map_items(self.path.values(own.data), lambda _, made=contents: made)  # type: ignore[misc]
            yield with_columns(own, self.schema, {self.column: column})
            start += len(group)

    def _found(self, name: str | None) -> _File | str:
        """The file's path and size, or else what is wrong."""
        if name is None:
            return None, 0
        if not name.strip() or "\0" in name:
            return "is no path. Filter such rows out"
        path = self._below_root(name.strip().replace("\\", "/").removeprefix("file://"))
        if path is None:
            return f"is not below `root` ({storage.display(self.root)}). Correct either"
        facts = storage.info(path)
        if facts is None or facts["type"] != "file":
            return f"is no file in {storage.display(self.root)}. Correct the path"
        if (facts["size"] or 0) > self.max_bytes:
            return f"has more than {self.max_bytes:,} bytes. Raise `max_file_bytes`"
        return path, facts["size"] or 0

    def _below_root(self, name: str) -> str | None:
        if storage.is_local(self.root):
            root, path = map(os.path.realpath, (self.root, os.path.join(self.root, name)))
            return path if "://" not in name and os.path.commonpath([root, path]) == root else None
        name = name.removeprefix(f"{self.root}/")
        if "://" in name or "::" in name or not is_inside(name := posixpath.normpath(name)):
            return None
        return f"{self.root}/{quote(name) if storage.is_on_web(self.root) else name}"


def _content(path: str | None) -> bytes | None:
    return None if path is None else storage.read_bytes(path)
