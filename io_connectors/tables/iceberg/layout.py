"""An Iceberg table's data files. Import this module only when they are needed."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg import partitioning
from pyiceberg.catalog import Catalog
from pyiceberg.io import pyarrow as arrow_io
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.schema import assign_fresh_schema_ids, sanitize_column_names
from pyiceberg.transforms import parse_transform
from pyiceberg.typedef import Record

from recordmill.errors import ConfigError
from recordmill.io_connectors.tables.file_sink import Layout, schema_for_new_table
from recordmill.schema import require_column

_TRANSFORMED = re.compile(r"(year|month|day|hour)\((.+)\)|(bucket|truncate)\(([1-9]\d*), *(.+)\)")


@dataclass(frozen=True, kw_only=True)
class IcebergLayout(Layout):
    table_schema: Any
    spec: Any
    settings: dict[str, str] = dataclasses.field(compare=False)

    def partition_values(self, batch: pa.RecordBatch) -> list[pa.Array]:
        keys = []
        for field in self.spec.fields:
            name = self.table_schema.find_column_name(field.source_id)
            top, *members = [name] if name in batch.schema.names else name.split(".")
            values = batch.column(top)
            for member in members:
                values = values.flatten()[values.type.get_field_index(member)]
            kind = self.table_schema.find_type(field.source_id)
            keys.append(field.transform.pyarrow_transform(kind)(values))
        return keys

    def write(self, stream: Any, path: str, rows: pa.RecordBatch, partition: list[Any]) -> DataFile:
        # pyiceberg's own writer turns a null list of structs into an empty one.
        stored = sanitize_column_names(self.table_schema)
        names = [field.name for field in stored.fields]
        schema = pa.schema(map(pa.Field.with_name, self.schema, names))
        options = arrow_io._get_parquet_writer_kwargs(self.settings)
        footers: list[Any] = []
        pq.write_table(
            pa.Table.from_arrays(rows.columns, schema=schema),
            stream,
            store_decimal_as_integer=True,
            write_page_checksum=True,
            metadata_collector=footers,
            **options,
        )
        # Nested fields keep their names, which readers ignore in favour of the ids.
        renamed = zip(self.table_schema.fields, names, strict=True)
        written = type(stored)(
            *(column.model_copy(update={"name": name}) for column, name in renamed)
        )
        statistics = arrow_io.data_file_statistics_from_parquet_metadata(
            footers[0],
            arrow_io.compute_statistics_plan(written, self.settings),
            arrow_io.parquet_path_to_id_mapping(written),
        )
        values = [
            partitioning.partition_record_value(field, value.as_py(), self.table_schema)
            for field, value in zip(self.spec.fields, partition, strict=True)
        ]
        return DataFile.from_args(
            content=DataFileContent.DATA,
            file_path=path,
            file_format=FileFormat.PARQUET,
            partition=Record(*values),
            file_size_in_bytes=stream.tell(),
            **statistics.to_serialized_dict(),
        )


def layout_of(schema: Any, spec: Any, properties: dict[str, str]) -> IcebergLayout:
    return IcebergLayout(
        schema=arrow_io.schema_to_pyarrow(schema),
        partition_by=[_partition_term(field, schema) for field in spec.fields],
        table_schema=schema,
        spec=spec,
        settings={
            key: value
            for key, value in properties.items()
            if key.startswith(("write.parquet.", "write.metadata.metrics."))
        },
    )


def _partition_term(field: Any, schema: Any) -> str:
    column = schema.find_column_name(field.source_id)
    name, _, width = str(field.transform).removesuffix("]").partition("[")
    return column if name == "identity" else f"{name}({width + ', ' if width else ''}{column})"


def new_layout(rows: pa.Schema, partition_by: Sequence[str]) -> IcebergLayout:
    """With the same ids that a catalog gives a new table."""
    schema = assign_fresh_schema_ids(Catalog._convert_schema_if_needed(schema_for_new_table(rows)))
    fields: list[partitioning.PartitionField] = []
    for id, key in enumerate(partition_by, partitioning.PARTITION_FIELD_ID_START):
        column, name, text = key, key, "identity"
        if key not in rows.names and (parts := _TRANSFORMED.fullmatch(key)):
            column, kind = parts[2] or parts[5], parts[1] or parts[3]
            name, text = f"{column}_{kind}", f"{kind}[{parts[4]}]" if parts[4] else kind
        source = schema.find_field(require_column(rows, column, "partition_by").name)
        transform = parse_transform(text)
        if not transform.can_transform(source.field_type):
            reason = f"cannot partition by {key}: the column is {source.field_type}."
            raise ConfigError(reason, key="partition_by")
        if name in (field.name for field in fields) or (name != column and name in rows.names):
            raise ConfigError(f"the name '{name}' would be used twice.", key="partition_by")
        fields.append(partitioning.PartitionField(source.field_id, id, transform, name))
    return layout_of(schema, partitioning.PartitionSpec(*fields), {})
