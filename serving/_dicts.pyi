from collections.abc import Sequence
from typing import Any

import pyarrow as pa

class DictReader:
    """Dicts to stacks: for each list of names, those columns end to end. Threads may share it."""

    def __init__(self, stacks: Sequence[Sequence[str]], types: Sequence[pa.DataType]) -> None: ...
    def read(self, rows: Sequence[Any]) -> list[pa.Array] | None:
        """None unless each row is a dict with every field, as a plain number, bool, text or None
        that the field's type takes."""

class DictWriter:
    """Stacks to dicts with the keys `names`. Threads may share it."""

    def __init__(self, stacks: Sequence[Sequence[str]], names: Sequence[str]) -> None: ...
    def write(self, stacks: Sequence[pa.Array], rows: int) -> list[dict[str, Any]]: ...
