import pyarrow as pa

def encode(
    rows: int, features: list[tuple[bytes, pa.Array]], feature_lists: list[tuple[bytes, pa.Array]]
) -> pa.LargeBinaryArray:
    """One framed record per row, with the keys in the order given. A null cell is left out.

    A feature is int64, float32 or binary, or a list of those or of narrower integers. A feature
    list is a list of such lists. The values in a list must not be null.
    """
