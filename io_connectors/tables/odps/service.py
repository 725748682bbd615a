"""Every call to pyodps. Import this module only when the service is needed."""

from __future__ import annotations

import contextlib
import itertools
import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import odps
import pyarrow as pa
from odps.tunnel import TableDownloadSession, TableTunnel, TableUploadSession
from odps.tunnel.io.types import odps_type_to_arrow_type
from odps.tunnel.retry import NoRetryPolicy, TunnelRetryHandler

from recordmill.errors import ConfigError, DataError, RecordmillError
from recordmill.io_connectors.tables import secrets
from recordmill.io_connectors.tables.odps.options import OdpsOptions, tunnel_spec
from recordmill.io_connectors.tables.partitions import Partition

_Result = TypeVar("_Result")

# Each row is an access key's id, its secret and an optional token.
_CREDENTIAL_VARIABLES = [
    (f"{prefix}_ACCESS_KEY_ID", f"{prefix}_ACCESS_KEY_SECRET", token)
    for prefix, token in [
        ("ALIBABA_CLOUD", "ALIBABA_CLOUD_SECURITY_TOKEN"),
        ("ODPS_STS", "ODPS_STS_TOKEN"),
    ]
]
_BUSY_STATUSES = (308, 408, 429)
_FIRST_WAIT, _LONGEST_WAIT = 0.25, 64
# Throttling passes within minutes. A wrong address or a broken reply is reported sooner.
_MAX_TRANSPORT_RETRIES = 4
_DOWNLOAD_READY_SECONDS = 1800
_CLOSING_SECONDS, _LONGEST_POLL = 900, 8

# Below this level pyodps logs signed headers and tokens.
logging.getLogger("odps").setLevel(logging.WARNING)


class _NoRetries(TunnelRetryHandler):
    """pyodps would repeat a throttled request for ever, so `Service` does the repeating."""

    def get_retry_policy(self, status_code: int | None) -> Any:
        return NoRetryPolicy()


class _Download(TableDownloadSession):
    retry_handler = _NoRetries()


class _Upload(TableUploadSession):
    retry_handler = _NoRetries()


def _credentials() -> tuple[str, str, str | None]:
    for key_id, secret, token in _CREDENTIAL_VARIABLES:
        if os.environ.get(key_id) and os.environ.get(secret):
            return os.environ[key_id], os.environ[secret], os.environ.get(token)
    key_id, secret, _ = _CREDENTIAL_VARIABLES[0]
    raise ConfigError(f"MaxCompute needs {key_id} and {secret} to be set, here and on each worker.")


def arrow_type(column: Any) -> pa.DataType:
    """The type that a column has on the wire."""
    name = column.type.name.replace(" ", "")
    # pyodps takes a scale of 0 for the default of 18, which would shift every value.
    if ",0)" not in name and not _has_bare_precision(name):
        with contextlib.suppress(TypeError):
            return odps_type_to_arrow_type(column.type)
    raise ConfigError(
        f"column '{column.name}' has type {name}, which pyodps cannot pass as Arrow. "
        "Leave it out of `columns` when reading, or use a table that has another type there."
    )


def _has_bare_precision(name: str) -> bool:
    return any("," not in rest.partition(")")[0] for rest in name.split("decimal(")[1:])


class Service:
    """One table, as this process reaches it. Holds the credentials, so it is never pickled."""

    def __init__(self, options: OdpsOptions) -> None:
        self._address = address = options.address
        self._retries = options.retries
        key_id, secret, token = _credentials()
        with self.reporting("reach"):
            self._client = odps.ODPS(
                key_id,
                secret,
                project=address.project,
                endpoint=options.endpoint,
                tunnel_endpoint=options.tunnel_endpoint,
                sts_token=token,
                # Any value here spares a request for the host of a page that is never shown.
                logview_host=options.endpoint,
                overwrite_global=False,
            )
            self._tunnel = TableTunnel(self._client, endpoint=options.tunnel_endpoint)

    def reporting(self, action: str) -> contextlib.AbstractContextManager[None]:
        return secrets.reporting(action, self._address.url(self._address.partition))

    def call(self, action: str, request: Callable[[], _Result]) -> _Result:
        with self.reporting(action):
            for attempt in itertools.count():
                try:
                    return request()
                except Exception as failure:
                    self._wait_or_raise(failure, attempt)
        raise AssertionError

    def _wait_or_raise(self, failure: Exception, attempt: int) -> None:
        status = getattr(failure, "status_code", None)
        if isinstance(failure, RecordmillError):
            raise failure
        if getattr(failure, "code", None) == "TableModified":
            reason = "the table changed while it was in use. Run the job again."
            raise DataError(reason, file=self._address.url()) from None
        if status is None:
            allowed = min(self._retries, _MAX_TRANSPORT_RETRIES)
        else:
            allowed = self._retries if status in _BUSY_STATUSES or status >= 500 else 0
        if attempt >= allowed:
            raise failure
        time.sleep(min(_FIRST_WAIT * 2**attempt, _LONGEST_WAIT))

    def _table(self) -> Any:
        return self._client.get_table(self._address.name, schema=self._address.schema)

    def describe(self) -> Any:
        """The table, with its schema and the time of its last change."""

        def load() -> Any:
            table = self._table()
            try:
                table.reload()
            except odps.errors.NoSuchObject:
                reason = "there is no such table. Check its name and the endpoint, or create it."
                raise DataError(reason, file=self._address.url()) from None
            return table

        return self.call("look at", load)

    def partitions(self, table: Any, wanted: Partition) -> list[Any]:
        def listed() -> list[Any]:
            try:
                return list(table.iterate_partitions(tunnel_spec(wanted)))
            except odps.errors.NoSuchObject:
                return []

        return self.call("list the partitions of", listed)

    def _session(self, kind: Any, partition: Partition, **options: Any) -> Any:
        table = self._tunnel._get_tunnel_table(self._table(), self._address.schema)
        return kind(self._tunnel.tunnel_rest, table, tunnel_spec(partition), **options)

    def download(self, partition: Partition, id: str | None = None) -> Any:
        """A new download session, or the one with this id."""
        options = {"download_id": id, "timeout": _DOWNLOAD_READY_SECONDS}
        return self.call("read", lambda: self._session(_Download, partition, **options))

    def upload(self, partition: Partition, id: str | None = None, **options: bool) -> Any:
        """A new upload session, or the one with this id."""
        return self.call(
            "write", lambda: self._session(_Upload, partition, upload_id=id, **options)
        )

    def rows(
        self, download: Any, start: int, count: int, names: Sequence[str]
    ) -> Iterator[pa.RecordBatch]:
        """Exactly `count` rows. A reply that breaks off is taken up where it stopped."""
        # pyodps maps every column to Arrow, and would fail on one that is not even wanted.
        columns = [column for column in download.schema.simple_columns if column.name in names]
        download.schema = odps.types.OdpsSchema(columns)
        done, attempt = 0, 0
        with self.reporting("read"):
            while done < count:
                before = done
                try:
                    for batch in _reply(download, start + done, count - done):
                        done += batch.num_rows
                        yield batch
                    if done < count:
                        raise OSError(
                            f"the service sent {done:,} of the {count:,} rows it promised"
                        )
                except Exception as failure:
                    attempt = 0 if done > before else attempt
                    self._wait_or_raise(failure, attempt)
                    attempt += 1

    def put_block(
        self, upload: Any, block: int, batches: Callable[[], Iterable[pa.RecordBatch]]
    ) -> None:
        """Sends a block whole. Sending it again replaces it."""

        def send() -> None:
            with upload.open_arrow_writer(block) as writer:
                for batch in batches():
                    _send(writer, batch)

        self.call("write", send)

    def commit(self, upload: Any, blocks: list[int]) -> None:
        """Only the upload's status says whether the rows landed. A reply may be lost or early."""
        status = upload.Status
        with self.reporting("commit"):
            for attempt in itertools.count():
                refusal = None
                try:
                    if upload.status == status.Normal:
                        upload.commit(blocks)
                except Exception as failure:
                    refusal = failure
                if upload.status != status.Closed:
                    _await_outcome(upload)
                if upload.status == status.Closed:
                    return
                if refusal is None or upload.status != status.Normal:
                    raise OSError(f"the upload is {upload.status.value.lower()}, not closed")
                try:
                    self._wait_or_raise(refusal, attempt)
                except Exception:
                    # With no answer from the service itself, the request may be on its way.
                    if _is_answer(refusal):
                        raise
                    raise _undecided(upload, refusal) from None


def _is_answer(failure: Exception) -> bool:
    return isinstance(failure, odps.errors.ODPSError) and 0 < (failure.status_code or 0) < 500


def _await_outcome(upload: Any) -> None:
    """Asks until the upload is no longer closing, also through failures that may pass."""
    deadline, wait = time.monotonic() + _CLOSING_SECONDS, _FIRST_WAIT
    while True:
        state: object = "the service is still closing it"
        try:
            upload.reload()
            if upload.status != upload.Status.Closing:
                return
        except Exception as failure:
            if _is_answer(failure) and getattr(failure, "status_code", 0) not in _BUSY_STATUSES:
                raise _undecided(upload, failure) from None
            state = failure
        if time.monotonic() > deadline:
            raise _undecided(upload, state)
        time.sleep(wait)
        wait = min(2 * wait, _LONGEST_POLL)


def _undecided(upload: Any, cause: object) -> OSError:
    return OSError(
        f"the rows of upload {upload.id} may still land, so look at the table before you run the "
        f"job again ({cause})"
    )


def _reply(download: Any, start: int, count: int) -> Iterator[pa.RecordBatch]:
    with download.open_arrow_reader(start, count, columns=download.schema.names) as reader:
        # Times are in UTC on the wire. pyodps would shift them to this machine's zone.
        reader._convert_timezone = lambda batch: batch
        for batch in reader:
            if batch.num_rows > count:
                raise OSError("the service sent more rows than were asked for")
            batch.validate(full=True)
            count -= batch.num_rows
            yield batch
            if not count:
                return


def _send(writer: Any, batch: pa.RecordBatch) -> None:
    # `writer.write` fails without pandas, and casts unsafely. This is the framing that it ends in.
    data = memoryview(batch.serialize())
    while data:
        room = writer._chunk_size - writer._cur_chunk_size
        writer._write_chunk(bytes(data[:room]))
        data = data[room:]
