import pyarrow as pa

def checksum(data: bytes | pa.Buffer, portable: bool = False) -> int:
    """The CRC-32C of `data`. `portable` computes it as a CPU without the instruction does."""

def payload_size(header: bytes | memoryview) -> int | None:
    """The length in the first 12 bytes, or None if they are too few or fail their checksum."""

def scan(
    data: bytes | memoryview, max_payload: int, max_records: int, verify: bool
) -> tuple[pa.Buffer, list[int]]:
    """The int32 offsets of the whole frames that begin `data`, and which have a damaged payload.

    Stops before the first frame that is cut short, too long, or has a damaged length.
    Payloads are checked only if `verify`.
    """

def frame(payloads: pa.BinaryArray) -> pa.LargeBinaryArray:
    """Each value with its length and checksums."""

def unframe(frames: pa.BinaryArray) -> pa.BinaryArray:
    """The payload of each frame. Checks nothing: `scan` does."""
