"""The columns and data files of one snapshot. Import this module only when they are needed."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyiceberg import expressions
from pyiceberg.io.pyarrow import _read_deletes, schema_to_pyarrow
from pyiceberg.manifest import FileFormat
from pyiceberg.transforms import IdentityTransform

from recordmill.errors import DataError
from recordmill.io_connectors.tables.columns import Column, column_of, field_id
from recordmill.io_connectors.tables.file_source import DataFile
from recordmill.io_connectors.tables.partitions import Partition, Selection


def columns_of(table: Any, schema: Any) -> list[Column]:
    names = dict(_mapped_names(table.name_mapping() or ()))

    def identify(field: pa.Field) -> tuple[int | None, Sequence[str], Any]:
        id = field_id(field)
        return id, names.get(id, [field.name]), schema.find_field(id).initial_default

    return [column_of(field, identify) for field in schema_to_pyarrow(schema)]


def _mapped_names(fields: Any) -> Iterator[tuple[int | None, list[str]]]:
    for field in fields:
        yield field.field_id, list(field.names)
        yield from _mapped_names(field.fields)


class Scan:
    """Partition keys are column names or, for a transform, its field's name, such as `ts_day`."""

    def __init__(self, table: Any, label: str, snapshot_id: int | None) -> None:
        self._table, self._label, self._snapshot_id = table, label, snapshot_id
        self._schema = table.scan(snapshot_id=snapshot_id).projection()
        self.columns = columns_of(table, self._schema)
        self._by_id = {column.id: column for column in self.columns}
        self._specs = table.specs()
        # Files that share a delete file mostly come one after another.
        self._deletes_in = functools.lru_cache(8)(functools.partial(_read_deletes, table.io))

    def _column(self, field: Any) -> Column | None:
        """The column, if the partition field simply holds its value."""
        is_identity = isinstance(field.transform, IdentityTransform)
        return self._by_id.get(field.source_id) if is_identity else None

    def _keys(self, spec: Any) -> Iterator[tuple[int, Any, Column | None]]:
        for position, field in enumerate(spec.fields):
            if field.source_id in self._schema.field_ids:
                yield position, field, self._column(field)

    def files(self, wanted: Sequence[Partition] | None) -> list[DataFile]:
        keys = [key for spec in self._specs.values() for key in self._keys(spec)]
        kinds = {field.name: pa.string() for _, field, column in keys if not column}
        plain = {column.name: column.type for _, _, column in keys if column}
        selection = Selection(self._label, wanted, kinds | plain)
        scan = self._table.scan(self._filter(selection, plain), snapshot_id=self._snapshot_id)
        try:
            tasks = list(scan.plan_files())
        except (ValueError, NotImplementedError) as refusal:
            if "equality deletes" not in str(refusal):
                raise
            reason = "the table has equality deletes, which pyiceberg cannot apply. Compact it."
            raise DataError(reason, file=self._label) from None
        asked = {key for request in selection.requests for key in request}
        files = []
        for task in tasks:
            values = self._partition(task.file)
            if missing := asked - values.keys():
                raise DataError(
                    f"some rows were written when '{min(missing)}' was not a partition key. "
                    "Choose them with a `filter` step, or rewrite the table's data files.",
                    file=self._label,
                )
            if selection.takes(values):
                files.append(self._file(task, {k: v for k, v in values.items() if k in plain}))
        selection.require_all_found()
        return files

    def _filter(self, selection: Selection, plain: dict[str, pa.DataType]) -> Any:
        """Lets pyiceberg skip whole manifests. It may pass more than is wanted, never less."""
        terms: list[Any] = [expressions.AlwaysTrue()] * 2
        for key, kind in plain.items():
            values = {request.get(key) for request in selection.requests}
            simple = pa.types.is_integer(kind) or kind in (pa.string(), pa.date32())
            # pyiceberg binds a filter to the present schema, also for an old snapshot.
            if values and None not in values and simple and self._is_current(key):
                terms.append(expressions.In(key, values))  # type: ignore[call-arg,arg-type]
        return expressions.And(*terms)

    def _is_current(self, name: str) -> bool:
        return self._schema.find_field(name) in self._table.schema().fields

    def _partition(self, file: Any) -> dict[str, Any]:
        values = {}
        for position, field, column in self._keys(self._specs[file.spec_id]):
            value = file.partition[position]
            if column:
                stored = getattr(value, "bytes", value)
                values[column.name] = pa.scalar(stored, column.type).as_py()
            else:
                kind = self._schema.find_type(field.source_id)
                text = field.transform.to_human_string(kind, value)
                values[field.name] = None if value is None else text
        return values

    def _file(self, task: Any, partition: dict[str, Any]) -> DataFile:
        file = task.file
        if file.file_format != FileFormat.PARQUET:
            reason = f"only Parquet data files can be read, not {file.file_format.name}."
            raise DataError(reason, file=file.file_path)
        return DataFile(
            path=file.file_path,
            size=file.file_size_in_bytes,
            rows=file.record_count,
            partition=partition,
            deleted=functools.partial(self._deleted, task) if task.delete_files else None,
        )

    def _deleted(self, task: Any) -> NDArray[np.int64]:
        deletes = (self._deletes_in(file).get(task.file.file_path) for file in task.delete_files)
        positions = [some.to_numpy().astype(np.int64) for some in deletes if some is not None]
        return np.concatenate([np.empty(0, np.int64), *positions])
