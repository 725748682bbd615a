"""`read_json`: one array of objects in each file."""

from __future__ import annotations

from collections.abc import Iterator
from typing import BinaryIO, ClassVar

from recordmill import resources
from recordmill.io_connectors.codecs.json_values.shredding import Shredder
from recordmill.io_connectors.datasets.inputs import InputFile
from recordmill.io_connectors.formats.jsonl.items import item_blocks
from recordmill.io_connectors.formats.jsonl.lines import Block
from recordmill.io_connectors.formats.jsonl.source import JsonlSource, JsonlSplit


class JsonSource(JsonlSource):
    """Streams one JSON array of objects from each file, with the types of `read_jsonl`."""

    _wire_name = "JsonSource"
    format: ClassVar[str] = "json"
    unit: ClassVar[str] = "record"

    at: str | None = None
    """The key of the array in an outer object, such as `data` or `result.items`."""

    def _can_cut(self, file: InputFile) -> bool:
        return False

    def _from_start(
        self, stream: BinaryIO, split: JsonlSplit, shredder: Shredder | None
    ) -> Iterator[Block]:
        limits = self.max_line_bytes, self.max_depth
        head = stream.read(resources.sizes().json_head)
        return item_blocks(stream, head, split.input.name, self.at, *limits)
