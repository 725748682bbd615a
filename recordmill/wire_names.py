"""What stored fingerprints call a step, source or sink, and how they tell its corrections."""

from __future__ import annotations

from typing import ClassVar

import pyarrow as pa


class Identified:
    """A source or a sink."""

    _wire_name: ClassVar[str]
    """Its name in fingerprints and stored steps. Once released it never changes, whatever the
    class is called: with another name, a finished job would run again."""

    def _revision(self, *schemas: pa.Schema) -> int:
        """Goes up when a correction gives another result for input that was accepted before.

        What an earlier revision made is stale. `schemas` has that of its rows, so that only the
        jobs that the correction can reach get the new number.
        """
        return 1


def revision_of(connector: Identified, schema: pa.Schema) -> int:
    return connector._revision(schema)


def wire_name(spec: object) -> str:
    """A user's subclass does not inherit the name of our class."""
    kind = type(spec)
    return vars(kind).get("_wire_name", kind.__name__)
