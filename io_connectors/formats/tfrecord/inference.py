"""Column types for records that come without a manifest."""

from __future__ import annotations

from dataclasses import dataclass, field

import pyarrow as pa

from recordmill.errors import DataError
from recordmill.io_connectors.formats.tfrecord import _survey
from recordmill.io_connectors.formats.tfrecord.features import (
    BYTES,
    FEATURE_LIST_PREFIX,
    feature_spec,
)
from recordmill.io_connectors.formats.tfrecord.framing import Frames

MAX_FEATURES = 100_000
_ITEM_TYPES = (pa.null(), pa.string(), pa.float32(), pa.int64())

_Key = tuple[str, bool]


@dataclass
class Findings:
    """What some records hold. `_survey.survey` explains `shapes`."""

    shapes: dict[_Key, tuple[int, int, int]] = field(default_factory=dict)
    records: int = 0
    malformed: int = 0
    payload_bytes: int = 0

    def observe(self, frames: Frames, sequence: bool, max_features: int = MAX_FEATURES) -> None:
        try:
            shapes, malformed = _survey.survey(frames.array, True, sequence, max_features)
        except OverflowError:
            raise _too_many(max_features, frames.file) from None
        payload_bytes = frames.array.total_values_length - 16 * len(frames.array)
        self.extend(Findings(shapes, len(frames.array), malformed, payload_bytes), max_features)

    def extend(self, later: Findings, max_features: int = MAX_FEATURES) -> None:
        for key, (kind, not_single, not_text) in later.shapes.items():
            before = self.shapes.get(key, (0, 0, 0))
            self.shapes[key] = (before[0] or kind, before[1] | not_single, before[2] | not_text)
        if len(self.shapes) > max_features:
            raise _too_many(max_features, None)
        self.records += later.records
        self.malformed += later.malformed
        self.payload_bytes += later.payload_bytes

    @property
    def look_foreign(self) -> bool:
        """Whether these are other messages. Protobuf parses many as Examples without complaint."""
        # A message that wraps Examples shows their map entries as keys, tag and all.
        named = any(not name.startswith("\n") for name, _ in self.shapes)
        # An Example with no features takes up to two bytes, and a SequenceExample four.
        return not named and (self.malformed > 0 or self.payload_bytes > 4 * self.records)

    def unseen(self, declared: pa.Schema) -> list[str]:
        return [column.name for column in declared if _key_of(column) not in self.shapes]

    def schema(self, declared: pa.Schema) -> pa.Schema:
        """The declared columns, then every other feature in order of name."""
        taken, declared_names = {_key_of(column) for column in declared}, set(declared.names)
        columns = []
        for (name, in_steps), (kind, not_single, not_text) in sorted(self.shapes.items()):
            if (name, in_steps) in taken:
                continue
            item = pa.binary() if kind == BYTES and not_text >> kind & 1 else _ITEM_TYPES[kind]
            if in_steps:
                clash = (name, False) in self.shapes or name in declared_names
                prefixed = clash or name.startswith(FEATURE_LIST_PREFIX)
                columns.append((FEATURE_LIST_PREFIX * prefixed + name, pa.list_(pa.list_(item))))
            elif name in declared_names:
                raise DataError(
                    "this is a context feature, but it is declared as a list of lists. To mean "
                    f"the feature list, declare '{FEATURE_LIST_PREFIX}{name}'.",
                    column=name,
                )
            else:
                columns.append((name, pa.list_(item) if kind and not_single >> kind & 1 else item))
        return pa.schema([*declared.remove_metadata(), *columns])


def _key_of(column: pa.Field) -> _Key:
    spec = feature_spec(column)
    return spec.key.decode(), spec.depth == 2


def _too_many(limit: int, file: str | None) -> DataError:
    reason = f"the records have more than {limit:,} different features. Raise `max_features`."
    return DataError(reason, file=file)
