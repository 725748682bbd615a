"""The three writers. Output appears whole at `close`, or not at all."""

from __future__ import annotations

import abc
import contextlib
import tempfile
import threading
import uuid
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, Literal, Self

import pyarrow as pa
import pyarrow.compute as pc

from recordmill.batches import joined_bytes
from recordmill.casts import Allow, cast
from recordmill.contracts import Context, Run
from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors import storage
from recordmill.io_connectors.codecs.value_text import joined, may_hold
from recordmill.io_connectors.formats.tfrecord.encoder import encode_examples
from recordmill.io_connectors.tables.odps.sink import OdpsSink
from recordmill.loaders.compat.easytransfer import cells
from recordmill.loaders.compat.easytransfer.stages import Row, Stage
from recordmill.options import absolute
from recordmill.schema import first_repeat, is_list, is_number, item_type, type_name


class _Warning(Context):
    def warn(self, message: str, count: int = 1) -> None:
        warnings.warn(message.replace("{count}", str(count)), stacklevel=2)


class _Writer(Stage):
    def __init__(self, output_schema: str, input_queue: Any, job_name: str | None) -> None:
        super().__init__(job_name or type(self).__name__, 1, input_queue)
        items = output_schema.split(",")
        self._names = [item.partition(":")[0].strip() for item in items]
        if not all(self._names) or first_repeat(self._names):
            raise ConfigError("should be distinct names joined by commas", key="output_schema")
        typed = (cells.declared(item, "output_schema")[0] for item in items if ":" in item)
        self._declared = {field.name: field for field in typed}
        self._output = contextlib.ExitStack()
        self._writing = threading.Lock()
        self._closed, self._written = False, 0

    @abc.abstractmethod
    def _write(self, columns: dict[str, pa.Array]) -> None:
        """Adds rows, or raises before it has added any."""

    def process(self, features: Mapping[str, Any], /) -> None:
        """Writes a dict of arrays whose first axis is the row, or one row from a reader."""
        columns = {}
        for name in self._names:
            if name not in features:
                raise DataError("`output_schema` names it, but it was not given.", column=name)
            values = [features[name]] if isinstance(features, Row) else features[name]
            columns[name] = cells.as_arrow(values, name)
        lengths = {name: len(column) for name, column in columns.items()}
        if len(set(lengths.values())) > 1:
            raise DataError(f"the columns differ in length: {lengths}")
        with self._writing:
            if self._closed:
                raise ConfigError(f"{self.job_name} is closed")
            if rows := lengths[self._names[0]]:
                self._write(columns)
                self._written += rows

    def close(self) -> None:
        """Waits for the queue's `END` if started, then publishes. A failed stage does not."""
        for thread in self._threads:
            thread.join()
        self._finish(self._failure)
        self.wait()

    def _finish(self, failure: BaseException | None) -> None:
        with self._writing:
            self._closed = True
            self._output.__exit__(type(failure) if failure else None, failure, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, failure: BaseException | None, trace: object) -> None:
        if failure:
            self._finish(failure)
        else:
            self.close()


class _FileWriter(_Writer):
    def __init__(
        self,
        output_glob: Any,
        output_schema: str,
        input_queue: Any = None,
        job_name: str | None = None,
    ) -> None:
        super().__init__(output_schema, input_queue, job_name)
        self._path = absolute(str(output_glob))
        storage.make_folder(storage.parent_of(self._path))
        self._file = self._output.enter_context(storage.create(self._path))


class CSVWriter(_FileWriter):
    """Writes tab-separated text with no header and no quoting."""

    def _write(self, columns: dict[str, pa.Array]) -> None:
        texts = [cells.to_text(column, name) for name, column in columns.items()]
        for name, text in zip(columns, texts, strict=True):
            if may_hold(text, "\t\r\n"):
                reason = "a value holds a tab or a line break, which would break its row."
                raise DataError(reason, file=storage.display(self._path), column=name)
        self._file.write(joined_bytes(joined(joined(*texts, separator="\t"), "\n")))


class TFRecordWriter(_FileWriter):
    """Writes tf.Examples. A `name:type:length` item sets a kind; a bare name keeps the values'."""

    def _write(self, columns: dict[str, pa.Array]) -> None:
        features = {name: self._feature(name, column) for name, column in columns.items()}
        self._file.write(joined_bytes(encode_examples(pa.record_batch(features))))

    def _feature(self, name: str, column: pa.Array) -> pa.Array:
        items = column.flatten() if is_list(column.type) else column
        if column.null_count or items.null_count:
            raise DataError("a value is None. Replace it.", column=name)
        kind = items.type
        if not (is_number(kind) or kind in (pa.string(), pa.binary(), pa.bool_(), pa.null())):
            raise DataError(f"a feature cannot hold items of {type_name(kind)}.", column=name)
        if (field := self._declared.get(name)) is None:
            return column
        wanted = item_type(field.type)
        if kind == pa.binary() and wanted == pa.string():
            wanted = kind
        elif column.type == pa.string():
            return cells.parsed(column, field, storage.display(self._path), self._written)
        lengths = (
            pc.unique(pc.list_value_length(column)).to_pylist() if items is not column else [1]
        )
        if lengths != [cells.length_of(field)]:
            raise DataError(f"each row must hold {cells.length_of(field)} value(s).", column=name)
        try:
            return pa.FixedSizeListArray.from_arrays(
                cast(items, wanted, Allow.ROUNDED_FRACTIONS), lengths[0]
            )
        except pa.ArrowException:
            raise DataError(f"a value is not {type_name(wanted)}.", column=name) from None


class OdpsTableWriter(_Writer):
    """Fills a MaxCompute table's columns by position, with strings. Each writer commits alone."""

    def __init__(
        self,
        output_glob: str,
        output_schema: str,
        slice_id: int,
        input_queue: Any,
        job_name: str | None = None,
        *,
        mode: Literal["append", "overwrite"] = "append",
    ) -> None:
        super().__init__(output_schema, input_queue, job_name)
        if not isinstance(slice_id, int) or slice_id < 0:
            raise ConfigError("must be a whole number of at least 0", key="slice_id")
        if slice_id and mode == "overwrite":
            raise ConfigError("would erase the rows of the other slices", key="mode")
        sink = OdpsSink(table=output_glob, mode=mode)  # type: ignore[call-arg]
        from recordmill.io_connectors.tables.odps.service import Service

        stored = Service(sink).describe().table_schema.simple_columns
        if len(stored) != len(self._names):
            reason = f"names {len(self._names)} column(s), but the table has {len(stored)}."
            raise ConfigError(reason, key="output_schema")
        self._schema = pa.schema((column.name, pa.string()) for column in stored)
        sink.check(self._schema)
        self._spool = self._output.enter_context(self._uploading(sink))

    @contextlib.contextmanager
    def _uploading(self, sink: OdpsSink) -> Iterator[Any]:
        # The sink pulls batches while callers push them, so they wait in a file.
        with tempfile.TemporaryFile() as spool:
            with pa.ipc.new_stream(spool, self._schema) as writer:
                yield writer
            spool.seek(0)
            attempt = uuid.uuid4().hex
            ticket = sink.begin(Run(id=attempt, fingerprint=attempt), self._schema)
            sink.commit(ticket, [sink.write(ticket, 0, pa.ipc.open_stream(spool), _Warning())])

    def _write(self, columns: dict[str, pa.Array]) -> None:
        texts = [cells.to_text(column, name).cast(pa.string()) for name, column in columns.items()]
        with storage.reporting("spill to", tempfile.gettempdir()):
            self._spool.write_batch(pa.record_batch(texts, schema=self._schema))
