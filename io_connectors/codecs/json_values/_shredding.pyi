import enum

import pyarrow as pa

class Role(enum.IntEnum):
    INTEGERS = 0
    TEXTS = 1
    BOOLS = 2  # a byte each
    STRUCTS = 3
    LISTS = 4
    SPANS = 5  # any value, as its start, end and `Value`

PADDING: int

Plan = tuple[Role, bytes, tuple[Plan, ...]]
"""A role, the key in JSON with its colon, and the members or the item."""

Found = tuple[int, int, int, int, list[pa.Buffer | None], list[Found]]
"""How many values, missing ones, `null`s and absent keys, then Arrow's buffers and the children."""

class Parser:
    def __init__(self, members: tuple[Plan, ...], is_open: bool) -> None:
        """If it `is_open`, a record may have other keys too."""

    def parse(
        self,
        window: memoryview,
        size: int,
        stop: int,
        final: bool,
        max_line: int,
        depth: int,
        max_rows: int,
    ) -> tuple[int, int, Found] | None:
        """Reads the lines that start before `stop`, and overwrites `PADDING` bytes after `size`.

        Returns the bytes and lines consumed and the records, or None if any line is unusual.
        """
