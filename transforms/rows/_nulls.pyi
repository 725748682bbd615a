import pyarrow as pa

def hold_no_bytes(texts: pa.StringArray) -> bool:
    """Whether each null's place in the buffer of values is empty."""
