"""Links between rows, and the rows that are being followed along them, as NumPy records."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from recordmill.pipelines.trace.probes import Records, is_among, pairs_of

MOST_UNCERTAIN = 1000
"""Where any of very many rows may be linked to one, so many of them are followed."""
_SHARED = [("is_exact", bool), ("start", np.int64), ("stop", np.int64)]
NO_LINKS = np.empty(0, [("parent", np.uint64), ("child", np.uint64), *_SHARED])
"""`start` and `stop` say which items of the child's list are the parent's, unless both are 0."""
NO_TRACKS = np.empty(0, [("origin", np.int64), ("id", np.uint64), *_SHARED])
"""`origin` numbers the row that the trace began with, and `id` is of a row that it has reached."""


def links(parents: Any, children: Any, is_exact: bool = True) -> Records:
    found = np.zeros(len(parents), NO_LINKS.dtype)
    found["parent"], found["child"], found["is_exact"] = parents, children, is_exact
    return found


def tracks_of(ids: Any) -> Records:
    found = np.zeros(len(ids), NO_TRACKS.dtype)
    found["origin"], found["id"], found["is_exact"] = np.arange(len(ids)), ids, True
    return found


class Wanted(NamedTuple):
    """The rows whose links are asked for."""

    ids: Records
    """Sorted."""
    are_children: bool

    @classmethod
    def of(cls, tracks: Records, are_children: bool) -> Wanted:
        return cls(np.unique(tracks["id"]), are_children)

    @property
    def _near(self) -> str:
        return "child" if self.are_children else "parent"

    def links(self, own: Any, others: Any, is_exact: bool) -> Records:
        """Between some of these rows and others."""
        return links(others, own, is_exact) if self.are_children else links(own, others, is_exact)

    def among(self, found: Records) -> Records:
        return found[is_among(found[self._near], self.ids)]

    def followed(self, tracks: Records, found: Records) -> Records:
        """The tracks at the links' other ends. A span is that of the last step to have one."""
        ones, twos = pairs_of(tracks["id"], found[self._near])
        moved, found = tracks[ones], found[twos]
        moved["id"] = found["parent" if self.are_children else "child"]
        moved["is_exact"] &= found["is_exact"]
        for edge in ("start", "stop") if self.are_children else ():
            moved[edge] = np.where(tracks["stop"][ones] > 0, moved[edge], found[edge])
        return distinct(moved)


def distinct(tracks: Records) -> Records:
    return tracks[np.sort(np.unique(tracks, return_index=True)[1])]


def first_of_each(records: Records, field: str, most: int) -> Records:
    """For each value of the field, the first records that have it."""
    records = records[np.argsort(records[field], kind="stable")]
    return records[np.arange(len(records)) - np.searchsorted(records[field], records[field]) < most]
