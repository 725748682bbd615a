"""A few rows for a person to look at, in a terminal or a notebook."""

from __future__ import annotations

import html
import json
from typing import Any

import pyarrow as pa

from recordmill.contracts import Context
from recordmill.schema import describe_schema

_CELL_CHARACTERS = 40


def columns_text(schema: pa.Schema) -> str:
    return ", ".join(f"{name}: {kind}" for name, kind in describe_schema(schema).items())


def json_rows(table: pa.Table) -> list[dict[str, Any]]:
    """As `cat` prints them, which has a spelling for every type."""
    from recordmill.io_connectors.formats.jsonl.sink import JsonlSink

    sink, batches = JsonlSink(path="-"), (batch for batch in table.to_batches() if batch.num_rows)
    return [json.loads(line.as_py()) for one in batches for line in sink.encode(one, Context())]


def cell_text(value: Any) -> str:
    is_plain = isinstance(value, str) and value.isprintable() and value not in ("", "null")
    text = value if is_plain else json.dumps(value, ensure_ascii=False)
    # JSON leaves some controls as they are, and a terminal would obey them.
    text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[: _CELL_CHARACTERS + 1])
    return text if len(text) <= _CELL_CHARACTERS else f"{text[: _CELL_CHARACTERS - 1]}…"


def _cells(table: pa.Table) -> list[list[str]]:
    """The names, the types, and then each row."""
    types = describe_schema(table.schema)
    rows = ([row.get(name) for name in types] for row in json_rows(table))
    return [list(map(cell_text, line)) for line in (types, types.values(), *rows)]


def as_text(table: pa.Table) -> str:
    from rich.cells import cell_len

    lines = _cells(table)
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    lines.insert(2, ["-" * width for width in widths])
    padded = (
        "  ".join(
            cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)
        )
        for line in lines
    )
    return "\n".join(line.rstrip() for line in padded)


def as_html(table: pa.Table) -> str:
    names, types, *rows = ([html.escape(cell) for cell in line] for line in _cells(table))
    head = "".join(f"<th>{n}<br><small>{t}</small></th>" for n, t in zip(names, types, strict=True))
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    # Or a notebook would typeset what lies between two dollar signs.
    kind = "tex2jax_ignore mathjax_ignore"
    return f'<table class="{kind}"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'
