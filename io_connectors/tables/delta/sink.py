"""`write_delta`."""

from __future__ import annotations

import dataclasses
import json
import re
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors.datasets.hive import NULL_TEXT
from recordmill.io_connectors.tables.delta.options import DeltaOptions, live_files
from recordmill.io_connectors.tables.file_sink import (
    Change,
    FileTableSink,
    Layout,
    LostRaceError,
    Mark,
    TableTicket,
    schema_for_new_table,
)
from recordmill.io_connectors.tables.secrets import resolved
from recordmill.io_connectors.tables.succession import LiveFile
from recordmill.schema import first_repeat, require_column, type_name

# Features that ask nothing of a writer that adds and removes whole files, as long as no rule
# of theirs is set.
_WRITER_FEATURES = {
    "appendOnly",
    "changeDataFeed",
    "checkConstraints",
    "columnMapping",
    "deletionVectors",
    "domainMetadata",
    "generatedColumns",
    "identityColumns",
    "invariants",
    "timestampNtz",
    "v2Checkpoint",
    "vacuumProtocolCheck",
}
_COLUMN_RULE = re.compile(r'"delta\.(invariants|generationExpression|identity|columnMapping)\b')
_LEFT_UNESCAPED = "/!$&'()+,:;=@"
_LATEST_ENTRY, _LATEST_VERSION = "recordmill:latest", "recordmill:latest:version"
_MARK_FIELDS = [field.name for field in dataclasses.fields(Mark)]


@dataclass(frozen=True)
class StagedFile:
    path: str
    """Within the table's folder."""
    size: int
    rows: int
    partition_texts: dict[str, str | None]
    statistics: str


class DeltaSink(FileTableSink, DeltaOptions):
    """Writes a Delta table, and creates it if it is missing. A run makes one new version."""

    _wire_name = "DeltaSink"

    @property
    def folder(self) -> str:
        return self.table

    def load(self) -> Any:
        return self.open_table()

    def layout(self, table: Any, schema: pa.Schema) -> Layout:
        import deltalake

        if table is None:
            if repeated := first_repeat(name.lower() for name in schema.names):
                raise ConfigError(f"two columns are called '{repeated}', since Delta ignores case.")
            stored = deltalake.Schema.from_arrow(schema_for_new_table(schema))
            keys = self.partition_by or []
        else:
            self._require_no_rules(table)
            stored, keys = table.schema(), table.metadata().partition_columns
        layout = Layout(schema=pa.schema(stored.to_arrow()), partition_by=keys)
        for key in keys:
            kind = require_column(layout.schema, key, "partition_by").type
            if pa.types.is_nested(kind) or pa.types.is_binary(kind) or pa.types.is_floating(kind):
                reason = f"cannot write partitions by '{key}', which is {type_name(kind)}."
                raise ConfigError(reason, key="partition_by")
        if len(set(keys)) < len(keys) or set(keys) == set(layout.schema.names):
            raise ConfigError("should list each column once, and not all.", key="partition_by")
        return layout

    def _require_no_rules(self, table: Any) -> None:
        # deltalake's commit does not look at the data, so it would let a rule be broken.
        self.require_known(table.protocol().writer_features, _WRITER_FEATURES)
        settings = table.metadata().configuration
        rules = [key for key in settings if key.startswith("delta.constraints.")]
        if rules := rules + _COLUMN_RULE.findall(table.schema().to_json()):
            raise ConfigError(
                f"{self.label} has a rule that recordmill cannot keep ({rules[0]}). "
                "Write to another table, and merge that into this one.",
                key="table",
            )
        if self.mode != "append" and settings.get("delta.appendOnly") == "true":
            raise ConfigError(f"{self.label} allows only appends.", key="mode")

    def data_folder(self, table: Any, layout: Any) -> str:
        return self.table

    def partition_values(self, layout: Any, batch: pa.RecordBatch) -> list[pa.Array]:
        return [batch.column(key) for key in layout.partition_by]

    def write_file(
        self, layout: Any, path: str, rows: pa.RecordBatch, partition: list[Any]
    ) -> StagedFile:
        values = dict(zip(layout.partition_by, partition, strict=True))
        texts = {key: _partition_text(value) for key, value in values.items()}
        for key, text in texts.items():
            if text in ("", NULL_TEXT):
                reason = f"Delta reads a partition value of '{text}' as null. Use `derive` on it."
                raise DataError(reason, file=self.label, column=key)
        stored = pa.Table.from_batches([rows.drop_columns(layout.partition_by)])
        with self.create(path) as stream:
            pq.write_table(stored, stream, write_page_checksum=True)
            size = stream.tell()
        return StagedFile(
            path.removeprefix(f"{self.table}/"),
            size,
            len(rows),
            texts,
            _statistics(stored),
        )

    def find_mark(self, table: Any, fingerprint: str) -> tuple[Mark, bool] | None:
        version = table.transaction_version(_mark_id(fingerprint, "version"))
        if version is None:
            return None
        mark = Mark(*(table.transaction_version(_mark_id(fingerprint, n)) for n in _MARK_FIELDS))
        return mark, version == table.version()

    def latest_entry(self, table: Any) -> int | None:
        ours = table.transaction_version(_LATEST_VERSION)
        since = table.history(table.version() - ours) if ours not in (None, table.version()) else ()
        # A restore takes back our rows, and not our marks.
        for commit in since:
            restored = commit.get("operationParameters", {}).get("version")
            if commit.get("operation") == "RESTORE" and str(restored).isdecimal():
                earlier = self.load()
                earlier.load_as_version(int(restored))
                return self.latest_entry(earlier)
        return table.transaction_version(_LATEST_ENTRY)

    def live_files(self, table: Any) -> list[LiveFile]:
        return [
            LiveFile(self.file_location(facts["path"]), _name(texts), facts.get("num_records") or 1)
            for facts, texts in _with_partition_texts(table)
        ]

    def as_live(self, layout: Any, file: Any) -> LiveFile:
        return LiveFile(f"{self.table}/{file.path}", _name(file.partition_texts), file.rows)

    def transact(self, table: Any, ticket: TableTicket, change: Change) -> None:
        import deltalake
        from deltalake import transaction

        now, keys = time.time_ns() // 10**6, list(ticket.layout.partition_by)
        version = table.version() + 1 if table else 0
        # Unlike a commit's notes, these numbers outlive the cleaning of the log.
        marks = [
            transaction.Transaction(_mark_id(ticket.run.fingerprint, name), number)
            for name, number in (dataclasses.asdict(change.mark) | {"version": version}).items()
        ]
        latest = {_LATEST_ENTRY: change.mark.entry or 0, _LATEST_VERSION: version}
        marks += [transaction.Transaction(name, number) for name, number in latest.items()]
        properties = transaction.CommitProperties(app_transactions=marks, max_commit_retries=0)
        actions: list[Any] = [
            transaction.AddAction(
                file.path, file.size, file.partition_texts, now, True, file.statistics
            )
            for file in change.files
        ]
        if table and ticket.mode == "overwrite_partitions":
            # Readers of the change feed need a removed file's size and partition.
            actions += [
                transaction.RemoveAction(unquote(old["path"]), True, now, old["size_bytes"], texts)
                for old, texts in self._replaced(table, change.removed)
            ]
        elif table and ticket.mode == "overwrite":
            self._require_removable(live_files(table))
        try:
            if table is None:
                transaction.create_table_with_add_actions(
                    self.table,
                    deltalake.Schema.from_arrow(ticket.layout.schema),
                    actions,
                    partition_by=keys,
                    storage_options=resolved(self.storage_options),
                    commit_properties=properties,
                )
            else:
                mode = "overwrite" if ticket.mode == "overwrite" else "append"
                table.create_write_transaction(
                    actions, mode, table.schema(), keys, commit_properties=properties
                )
        except deltalake.exceptions.DeltaError:
            if (latest := self.load()) and latest.version() >= version:
                raise LostRaceError from None
            raise

    def _replaced(self, table: Any, names: Collection[str]) -> list[tuple[dict[str, Any], Any]]:
        old = [pair for pair in _with_partition_texts(table) if _name(pair[1]) in names]
        if any(facts.get("deletion_vector") for facts, _ in old):
            raise DataError(
                "a partition to be replaced has deletion vectors, which deltalake cannot remove. "
                "Compact the table first.",
                file=self.label,
            )
        self._require_removable([facts for facts, _ in old])
        return old

    def _require_removable(self, files: list[dict[str, Any]]) -> None:
        """A removal counts only if it spells the path as the log does, and deltalake has one
        way."""
        for path in (facts["path"] for facts in files):
            if quote(unquote(path), safe=_LEFT_UNESCAPED) != path:
                raise DataError(
                    f"deltalake cannot remove '{path}' as the log spells it, so its rows would "
                    "stay. Delete them with the engine that wrote them, and run again.",
                    file=self.label,
                )


def _mark_id(fingerprint: str, name: str) -> str:
    return f"recordmill:{fingerprint}:{name}"


def _with_partition_texts(table: Any) -> list[tuple[dict[str, Any], dict[str, str | None]]]:
    """The facts about each live file, and its partition as we would spell it."""
    schema, keys = pa.schema(table.schema().to_arrow()), table.metadata().partition_columns
    fields = [schema.field(key) for key in keys]
    return [
        (
            facts,
            {
                f.name: _partition_text(pa.scalar(facts["partition"][f.name], f.type))
                for f in fields
            },
        )
        for facts in live_files(table)
    ]


def _name(texts: Mapping[str, str | None]) -> str:
    return "/".join(
        f"{key}={NULL_TEXT if text is None else quote(text, safe=' :+')}"
        for key, text in texts.items()
    )


def _partition_text(value: pa.Scalar) -> str | None:
    if pa.types.is_timestamp(value.type) and value.is_valid:
        text = value.cast(pa.timestamp("us")).cast(pa.string()).as_py()
        # With no zone, Spark would take it for its session's.
        return f"{text.replace(' ', 'T')}Z" if value.type.tz else text
    if pa.types.is_decimal(value.type) and value.is_valid:
        return f"{value.as_py():f}"
    return value.cast(pa.string()).as_py()


def _statistics(rows: pa.Table) -> str:
    """What lets other engines skip the file, with only the bounds that JSON holds exactly."""
    flat = [field for field in list(rows.schema)[:32] if not pa.types.is_nested(field.type)]
    bounds = {
        field.name: pc.min_max(rows[field.name]).as_py()
        for field in flat
        if pa.types.is_integer(field.type) or pa.types.is_date(field.type)
    }
    facts = {
        "numRecords": len(rows),
        "nullCount": {field.name: rows[field.name].null_count for field in flat},
        **{
            f"{end}Values": {
                name: extremes[end]
                for name, extremes in bounds.items()
                if extremes[end] is not None
            }
            for end in ("min", "max")
        },
    }
    return json.dumps(facts, default=str)
