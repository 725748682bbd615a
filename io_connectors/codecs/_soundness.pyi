import pyarrow as pa

def is_sound_ascii(array: pa.Array) -> bool:
    """Whether a string array is whole and all ASCII. If not, it may still be valid."""
