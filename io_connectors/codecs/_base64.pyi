import pyarrow as pa

def encode(array: pa.Array, url_safe: bool) -> pa.Array:
    """Each value's padded base64, as `large_string`."""

def decode(array: pa.Array) -> pa.Array:
    """The bytes of base64 in either alphabet, padded or not. Null where it is not base64."""
