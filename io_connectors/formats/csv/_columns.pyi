import pyarrow as pa

def cut(
    text: pa.Buffer, delimiter: int, quoting: bool, rows: int, width: int, places: tuple[int, ...]
) -> list[pa.Array] | None:
    """The columns at `places` as text. A bare empty cell is null. None if not sound."""
