"""Why a step dropped some rows and, for a duplicate, which row stayed in its place."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from recordmill.engine.compute.batch import Batch
from recordmill.engine.logical.pipeline import Port
from recordmill.engine.logical.plan import LogicalNode
from recordmill.errors import ConfigError
from recordmill.pipelines.trace.probes import Probes, Records, is_among
from recordmill.transforms.rows.dropping import DROPPED, REASON, DroppingStep

_REASONS = np.dtype([("id", np.uint64), ("reason", object)])
_ALIKE = np.dtype([("id", np.uint64), ("hash", np.uint64)])


def reasons_for(probes: Probes, node: LogicalNode, ids: Records) -> dict[int, str]:
    """By id, for rows of its first input that reach none of its outputs. `ids` are sorted."""
    usual = node.bound.drop_reason or "the step gave no row for it"
    reasons = dict.fromkeys(ids.tolist(), usual)
    if isinstance(node.spec, DroppingStep) and not node.bound.drop_reason:
        keeping = copy.copy(node.spec)
        keeping.dropped = "/never written"
        try:
            dropped = probes.rebuilt(node, {}, DROPPED, keeping)
        except ConfigError:
            return reasons
        reasons |= probes.collect(
            dropped, functools.partial(_reasons, ids), np.empty(0, _REASONS)
        ).tolist()
    return reasons


def _reasons(ids: Records, rows: Batch) -> Records:
    rows = rows.keep(is_among(rows.ids, ids))
    return np.array([*zip(rows.ids, rows.data[REASON].to_pylist(), strict=True)], _REASONS)


def originals_of(probes: Probes, node: LogicalNode, ids: Records) -> dict[int, tuple[Port, int]]:
    """For each of these duplicates, the first row that is like it, however indirectly."""
    likeness = node.bound.likeness
    ports = list(node.inputs[len(node.own_inputs) :] or node.inputs[:1])
    if likeness is None:
        return {}

    def rows_with(port: Port, field: str, wanted: Records) -> Records:
        operator, find = (
            probes.operator_at(port),
            functools.partial(_alike, likeness, field, wanted),
        )
        assert operator
        return probes.collect(operator, find, np.empty(0, _ALIKE))

    hashes, known = np.unique(rows_with(node.inputs[0], "id", ids)["hash"]), 0
    by_port = []
    while known < len(hashes):
        known, by_port = len(hashes), [rows_with(port, "hash", hashes) for port in ports]
        hashes = np.unique(np.concatenate([found["hash"] for found in by_port]))
    if not by_port:
        return {}
    found = np.concatenate(by_port)
    numbers = np.arange(len(ports)).repeat(list(map(len, by_port)))
    firsts = _first_in_cluster(found)
    is_asked = (numbers == ports.index(node.inputs[0])) & is_among(found["id"], ids)
    return {
        int(found["id"][row]): (ports[numbers[firsts[row]]], int(found["id"][firsts[row]]))
        for row in np.flatnonzero(is_asked)
    }


def _alike(likeness: Callable[[Batch], Any], field: str, wanted: Records, rows: Batch) -> Records:
    """All the hashes of each row that has a wanted id or hash."""
    rows = rows.keep(is_among(rows.ids, wanted)) if field == "id" else rows
    if not rows.size:
        return np.empty(0, _ALIKE)
    numbers, hashes = likeness(rows)
    found = np.empty(len(hashes), _ALIKE)
    found["id"], found["hash"] = rows.ids[numbers], hashes
    return found[np.isin(numbers, numbers[is_among(found[field], wanted)])]


def _first_in_cluster(found: Records) -> Records:
    """For each record, the first that equal ids and equal hashes lead to."""
    firsts = np.arange(len(found))
    groups = [np.unique(found[field], return_inverse=True)[1] for field in ("id", "hash")]
    while True:
        before = firsts
        for group in groups:
            least = np.full(len(found), len(found))
            np.minimum.at(least, group, firsts)
            firsts = least[group]
        if np.array_equal(firsts, before):
            return firsts
