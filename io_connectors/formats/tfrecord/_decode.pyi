from collections.abc import Sequence

import pyarrow as pa

from recordmill.io_connectors.formats.tfrecord.features import FeatureSpec

class Kernel:
    """Decodes the features in `specs`. If `strict`, one in neither list is a fault."""

    def __init__(
        self,
        specs: Sequence[FeatureSpec],
        ignored: Sequence[FeatureSpec],
        sequence: bool,
        strict: bool,
    ) -> None: ...
    def decode(
        self, array: pa.BinaryArray, framed: bool
    ) -> tuple[list[pa.Array], list[tuple[int, str, int, int]]]:
        """One array per spec, and the faults: row, name, spec index or -1, and the kind or count
        found. A row with a fault keeps its place in the arrays, but its content means nothing.
        """
