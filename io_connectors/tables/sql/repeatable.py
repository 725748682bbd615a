"""Whether a selection gives the same rows each time that it runs in one snapshot.

Each range of `split_by` runs it anew. What cannot be shown to repeat is run once, which is always
right and only slower.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from recordmill.io_connectors.tables.sql.session import Session
from recordmill.io_connectors.tables.sql.statement import Selection

# Not here: limits, samples, windows, DISTINCT and aggregates, whose choices depend on the order in
# which rows arrive, and other servers' tables, which the snapshot does not cover.
_STEADY_NODES = re.compile(
    r"(Seq|Index|Index Only|Bitmap Heap|Bitmap Index|Tid|Subquery|Function|Values|CTE) Scan"
    r"|Bitmap(And|Or)|(Merge )?Append|Nested Loop|(Merge|Hash) Join|Hash|(Incremental )?Sort"
    r"|Result|ProjectSet|Materialize|Memoize"
)
_CLOCK = re.compile(
    r"\b(current_(date|time|timestamp)|localtime(stamp)?)\b|'\s*(now|today|tomorrow|yesterday)\b",
    re.IGNORECASE,
)
_CALL = re.compile(r'"((?:[^"]|"")+)"\(|(\w+)\(')
# Stable functions may differ between transactions. Of those built in, these do.
_UNSTEADY_FUNCTIONS = """
    select count(*) from pg_proc where proname = any(string_to_array($1, chr(10))) and (
        provolatile = 'v' or provolatile = 's' and (
            pronamespace <> 'pg_catalog'::regnamespace
            or proname ~ '^(now|age|.*_timestamp|(pg|txid|inet)_.*)$' and proname <> 'to_timestamp'
        )
    )"""
# No function can be added to our SQLite connections, so this list is whole.
_UNSTEADY_IN_SQLITE = re.compile(
    r"\b(limit|over|group|distinct|current_(date|time|timestamp))\b|\b(random|randomblob|date|time"
    r"""|datetime|julianday|unixepoch|strftime|timediff)["'`\]\s]*\(""",
    re.IGNORECASE,
)


def repeats_in_postgres(session: Session, selection: Selection) -> bool:
    """Whether the query is deterministic, by its plan, which expands views and row policies."""
    sql = f"explain (verbose, format json) select * from {selection.sql}"
    with session.reader(sql, selection.parameters, {"adbc.postgresql.use_copy": "false"}) as reader:
        facts = list(_facts(json.loads(reader.read_all().column(0)[0].as_py()), ""))
    if not all(_STEADY_NODES.fullmatch(text) for key, text in facts if key == "Node Type"):
        return False
    texts = [text for _, text in facts]
    given = [selection.sql, *(f"'{value}" for value in selection.parameters)]
    if any(map(_CLOCK.search, texts + given)):
        return False
    calls = {quoted or bare for text in texts for quoted, bare in _CALL.findall(text)}
    return session.row(_UNSTEADY_FUNCTIONS, ["\n".join(calls)]) == [0]


def _facts(plan: Any, key: str) -> Iterator[tuple[str, str]]:
    if isinstance(plan, str):
        yield key, plan
    elif isinstance(plan, dict | list):
        for name, part in plan.items() if isinstance(plan, dict) else ((key, p) for p in plan):
            yield from _facts(part, name)


def repeats_in_sqlite(session: Session, selection: Selection) -> bool:
    """Goes by the query's text, and by that of each view that it may name."""
    listed = session.table("select name, sql from sqlite_schema where type = 'view'")
    views = dict(zip(*listed.to_pydict().values(), strict=True))
    texts = [selection.sql]
    for text in texts:
        texts += [views.pop(name) for name in list(views) if name.lower() in text.lower()]
    return not any(map(_UNSTEADY_IN_SQLITE.search, texts[bool(selection.table) :]))
