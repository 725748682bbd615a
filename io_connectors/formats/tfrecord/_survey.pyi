import pyarrow as pa

def survey(
    array: pa.BinaryArray, framed: bool, sequence: bool, max_features: int
) -> tuple[dict[tuple[str, bool], tuple[int, int, int]], int]:
    """The features of the well-formed records, and how many records are malformed.

    A key is a name and whether it is a feature list. A value is the first kind seen, then two
    masks with one bit per kind: a count other than one was seen; bytes that are not UTF-8 were.
    Raises `OverflowError` past `max_features`.
    """
