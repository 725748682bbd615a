"""`write_jsonl`: one JSON object a line."""

from __future__ import annotations

import base64
from typing import Any, ClassVar

import pyarrow as pa

from recordmill.contracts import Context
from recordmill.io_connectors.codecs.json_values.encoding import json_lines, require_json_form
from recordmill.io_connectors.datasets.row_sink import RowSink
from recordmill.schema import named_type, standard_schema
from recordmill.sink_protocols import KeepsJson


class JsonlSink(RowSink, KeepsJson):
    """Writes UTF-8. Bytes become base64, dates ISO text, and NaN the string `"NaN"`."""

    _wire_name = "JsonlSink"
    format: ClassVar[str] = "jsonl"
    suffix: ClassVar[str] = ".jsonl"
    indexed: ClassVar[bool] = True
    stores_types: ClassVar[bool] = False

    def check(self, schema: pa.Schema) -> None:
        for field in schema:
            require_json_form(field)

    def keeps_json(self, column: pa.Field) -> bool:
        return True

    def schema_options(self, schema: pa.Schema) -> dict[str, Any]:
        # Unlike the manifest's own type names, this has the columns' spellings.
        named = pa.schema(f.with_type(named_type(f.type)) for f in standard_schema(schema))
        return {"arrow_schema": base64.b64encode(named.serialize()).decode()}

    def encode(self, batch: pa.RecordBatch, context: Context) -> pa.Array:
        return json_lines(batch)
