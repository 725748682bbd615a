"""What steps do, on lists of rows in memory. `id` is unique in every list.

A row's `identity` is None below a `python` step that changed the row count. A random choice about
such rows cannot be foretold, so the model takes it from a write of that very step, and holds every
other branch to it.
"""

import bisect
import collections
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recordmill.engine.compute.hashing import key_hash
from recordmill.randomness import salt, scramble, uniform


class Row(NamedTuple):
    id: int
    user: str
    x: int | None
    identity: int | None
    file: int
    source: int | None = None
    """The id of the row that it comes from, which decides a split by chance."""


class Table(NamedTuple):
    rows: list[Row]
    draws: int = 0
    splits: frozenset[tuple[str, ...]] = frozenset([()])
    """For each way that rows take, what the splits on it went by."""

    def splits_by(self, what):
        return max(way.count(what) for way in self.splits)

    def having(self, rows):
        return self._replace(rows=list(rows))

    @property
    def foretold(self):
        return all(row.identity is not None for row in self.rows)

    def scrambled(self, seed):
        return scramble(np.array([row.identity for row in self.rows], np.uint64), seed).tolist()

    def chances(self, seed):
        return uniform(np.array(self.scrambled(seed), np.uint64)).tolist()

    def user_hashes(self, seed=0):
        users = pa.array([row.user for row in self.rows], pa.string())
        return key_hash([users], len(users), seed)

    def picked(self, ids):
        by_id = {row.id: row for row in self.rows}
        return self.having(by_id[own] for own in ids)


def apply(step, inputs, seen):
    """The step's outputs by part. `seen(part)` gives the ids that a write of that output got."""
    if step["type"] == "split":
        return _split(step, inputs[0], seen)
    return {"": _STEPS[step["type"]](step, *inputs, seen=lambda: seen(""))}


def _split(step, table, seen):
    if "where" in step:
        in_a = [row.id % 2 == 0 for row in table.rows]
    elif "last" in step:
        by_user = collections.defaultdict(list)
        for row in table.rows:
            by_user[row.user].append(row.id)
        held = {own for ids in by_user.values() if len(ids) > 2 for own in ids[-2:]}
        in_a = [row.id not in held for row in table.rows]
    elif "key" in step:
        in_a = uniform(table.user_hashes(salt("split", 0, table.splits_by("key")))) < 0.5
    elif table.foretold and "stratify" not in step:
        sources = table.having(row._replace(identity=row.source) for row in table.rows)
        in_a = [one < 0.5 for one in sources.chances(salt("split", 0, table.splits_by("chance")))]
    else:
        chosen = set(seen("a"))
        in_a = [row.id in chosen for row in table.rows]
    pairs = list(zip(table.rows, in_a, strict=True))
    if "stratify" in step:
        for user in {row.user for row in table.rows}:
            assert abs(sum(1 if a else -1 for row, a in pairs if row.user == user)) <= 1
    by = "" if {"where", "last"} & set(step) else "key" if "key" in step else "chance"
    splits = frozenset((*way, by) for way in table.splits)
    return {
        part: Table([row for row, a in pairs if a == wanted], table.draws + 1, splits)
        for part, wanted in (("a", True), ("b", False))
    }


def _sample(step, table, seen):
    if table.foretold:
        chances = table.chances(salt("sample", 0, table.draws))
        kept = {row.id for row, chance in zip(table.rows, chances, strict=True) if chance < 0.7}
    else:
        kept = set(seen())
    return Table([row for row in table.rows if row.id in kept], table.draws + 1, table.splits)


def _python(step, table, seen):
    name = step["function"].partition(":")[2]
    if name == "same":
        return table
    rows = [row._replace(identity=None) for row in table.rows]
    if name == "twice":
        return table.having(row._replace(id=2 * row.id + n) for row in rows for n in (0, 1))
    return table.having(row for row in rows if row.id % 3)


def _assign_shards(step, table, seen):
    count, by = step["num_shards"], step.get("by", "order")
    if by == "file" or (step["shuffle"] and not table.foretold):
        assert sorted(seen()) == sorted(row.id for row in table.rows)
        return table.picked(seen())
    places = range(len(table.rows))
    shards = {"order": [0] * len(places), "round_robin": places, "key": table.user_hashes()}[by]
    within = table.scrambled(salt("shuffle", 0)) if step["shuffle"] else places
    order = sorted(places, key=lambda n: (int(shards[n]) % count, within[n]))
    return table.having(table.rows[n] for n in order)


def _concat(step, *tables, seen):
    rows = []
    for number, table in enumerate(tables):
        known = table.foretold
        new = table.scrambled(salt("concat", number)) if known else [None] * len(table.rows)
        rows += [row._replace(identity=own) for row, own in zip(table.rows, new, strict=True)]
    return Table(
        rows, max(one.draws for one in tables), frozenset().union(*(one.splits for one in tables))
    )


def _deduplicate(step, table, seen):
    firsts = {}
    for row in table.rows:
        firsts.setdefault((row.user, row.x), row)
    return table.having(firsts.values())


def _group_by(step, table, seen):
    groups = {}
    for row, identity in zip(table.rows, table.user_hashes(salt("group_by")).tolist(), strict=True):
        groups.setdefault(identity, []).append(row)
    return table.having(
        rows[-1]._replace(x=len(rows), identity=identity, source=identity)
        for identity, rows in sorted(groups.items())
    )


def _join(step, left, right, seen):
    """Semi and anti joins by `x`. Whether the left's order holds depends on measured sizes."""
    known = {row.x for row in right.rows} - {None}
    kept = [row for row in left.rows if (row.x in known) == (step["how"] == "semi")]
    assert sorted(seen()) == sorted(row.id for row in kept)
    return Table(left.picked(seen()).rows, max(left.draws, right.draws), left.splits)


def _history(step, table, seen):
    ids = collections.defaultdict(list)
    for row in sorted(table.rows):
        ids[row.user].append(row.id)
    assert sorted(seen()) == sorted(row.id for row in table.rows)
    rows = table.picked(seen()).rows
    return table.having(row._replace(x=bisect.bisect_left(ids[row.user], row.id)) for row in rows)


def _explode(step, table, seen):
    known = table.foretold
    firsts = table.scrambled(salt("child row")) if known else [None] * len(table.rows)
    return table.having(
        row._replace(id=2 * row.id + n, identity=(first + n) % 2**64 if known else None)
        for row, first in zip(table.rows, firsts, strict=True)
        for n in range(row.id % 3)
    )


def _derive(step, table, seen):
    if "list" in step["columns"].get("id", ""):
        return table
    if "id" in step["columns"]:
        return table.having(
            r._replace(id=2 * r.id + int(step["columns"]["id"][-1])) for r in table.rows
        )
    return table.having(row._replace(x=None if row.x is None else row.x + 1) for row in table.rows)


_STEPS = {
    "sample": _sample,
    "python": _python,
    "assign_shards": _assign_shards,
    "concat": _concat,
    "deduplicate": _deduplicate,
    "group_by": _group_by,
    "derive": _derive,
    "join": _join,
    "history": _history,
    "explode": _explode,
    "select": lambda step, table, seen: table,
    "check": lambda step, table, seen: table,
    "filter": lambda step, table, seen: table.having(r for r in table.rows if r.x and r.x > 1),
    "fill_null": lambda step, table, seen: table.having(r._replace(x=r.x or 0) for r in table.rows),
    "limit": lambda step, table, seen: table.having(table.rows[: step["rows"]]),
    "row_number": lambda step, table, seen: table.having(
        row._replace(x=number) for number, row in enumerate(table.rows)
    ),
    "sort": lambda step, table, seen: table.having(
        sorted(table.rows, key=lambda row: (row.x is None, -(row.x or 0)))
    ),
}
