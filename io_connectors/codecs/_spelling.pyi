import pyarrow as pa

# Texts are `large_string`, given and returned.

def integers(array: pa.Array) -> pa.Array:
    """Of int64."""

def short_floats(array: pa.Array) -> pa.Array | None:
    """Of float64, as `12.5` and `3.0`. None unless all are under 10^9, with up to six decimals."""

def moments(array: pa.Array, with_time: bool) -> pa.Array | None:
    """ISO text of microseconds in UTC, or else of days. None if a year is not from 1 to 9999."""

def join(
    constants: list[bytes], arrays: list[pa.Array], null: bytes, like: pa.Array | None
) -> pa.Array:
    """Each row's texts between the constants. A null gives `null`. Rows are null as in `like`."""

def csv_cells(array: pa.Array, delimiter: bytes) -> pa.Array:
    """In quotes where needed, as the empty text is. A null gives nothing."""
