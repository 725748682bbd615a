from typing import Any

import pyarrow as pa

def read_header(content: pa.Buffer) -> tuple[dict[int, Any], int]:
    """A Thrift struct's fields by number, and its size. `EOFError` if it is cut short."""

class Dictionary:
    longest: int
    """The bytes of its longest value."""

    def __init__(self, kind: pa.DataType, content: pa.Buffer, count: int) -> None: ...

class Page:
    """`levels` are RLE, or None in a required column. With no dictionary, `content` is PLAIN."""

    def __init__(
        self,
        kind: pa.DataType,
        levels: pa.Buffer | None,
        content: pa.Buffer,
        dictionary: Dictionary | None,
    ) -> None: ...
    def read(self, rows: int) -> pa.Array:
        """The next rows."""
