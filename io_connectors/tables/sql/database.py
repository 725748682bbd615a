"""What `read_sql` asks of each kind of database."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar
from urllib.parse import unquote

import pyarrow as pa

from recordmill.contracts import Split
from recordmill.errors import RecordmillError, StorageError
from recordmill.io_connectors.tables.sql.address import Address
from recordmill.io_connectors.tables.sql.session import Session
from recordmill.io_connectors.tables.sql.statement import Selection

SAMPLE_ROWS = 1000


@dataclass(frozen=True)
class Column:
    name: str
    kind: pa.DataType
    """Its type, unless another is declared."""
    expression: str
    misfit: str = ""
    """A condition for a value that the driver would change without a word."""
    warning: str = ""


@dataclass(frozen=True, kw_only=True)
class KeyRange(Split):
    clause: str
    """The `where` and `order by` that give its rows."""
    snapshot: str
    columns: Sequence[Column]
    batch_rows: int
    guessed: bool


class Database(abc.ABC):
    quote_value: ClassVar[str]
    """The SQL function that writes a value as a literal."""
    guesses: ClassVar[bool] = False
    """Whether `columns` goes by a sample."""

    def __init__(
        self,
        address: Address,
        selection: Selection,
        as_text: Sequence[str] = (),
        as_float: Sequence[str] = (),
    ) -> None:
        self.address = address
        self.selection = selection
        self.as_text = as_text
        """The columns that are declared as strings."""
        self.as_float = as_float

    @abc.abstractmethod
    def connect(self, snapshot: str | None = None) -> Session:
        """A session that cannot write, and that sees the snapshot or else the present."""

    @abc.abstractmethod
    def snapshot(self, session: Session, shared: bool, held: contextlib.ExitStack) -> str:
        """Names the state of the database. What must stay open for it goes into `held`."""

    @abc.abstractmethod
    def columns(self, session: Session, stored: pa.Schema) -> list[Column]:
        """How to read each of the columns that the driver has described."""

    @abc.abstractmethod
    def is_repeatable(self, session: Session) -> bool:
        """Whether the selection is sure to give the same rows each time in one snapshot."""

    @abc.abstractmethod
    def bytes_of(self, name: str) -> str:
        """SQL for the length of a column's value."""

    @abc.abstractmethod
    def batches(
        self, session: Session, split: KeyRange, columns: Sequence[Column]
    ) -> Generator[pa.RecordBatch]: ...

    def survey(self, session: Session, split: KeyRange) -> Any:
        raise NotImplementedError

    def revised(self, session: Session, stored: pa.Schema, findings: Sequence[Any]) -> list[Column]:
        raise NotImplementedError

    def advice(self, failure: str) -> str:
        return ""

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        from adbc_driver_manager import Error

        try:
            yield
        except RecordmillError:
            raise
        except (Error, OSError, pa.ArrowException) as failure:
            text = str(failure)
            secrets = (setting.partition("=")[2] for setting in self.address.secrets)
            for secret in filter(None, secrets):
                text = text.replace(secret, "***").replace(unquote(secret), "***")
            text = " ".join(text.split("\nLINE ")[0].split("Query was:")[0].split())[:500]
            # The cause is left off because a traceback would print it as it is.
            reason = f"cannot read {self.address.public}: {text} {self.advice(text)}"
            raise StorageError(reason.strip()) from None
