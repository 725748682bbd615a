"""A note of the rows that a file was fitted on, so that another job can tell them."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from recordmill.engine.compute.hashing import digest
from recordmill.engine.logical.leaks.analysis import Analysis
from recordmill.engine.logical.leaks.conditions import Limits, limits_of
from recordmill.engine.logical.leaks.facts import in_other_parts
from recordmill.engine.logical.pipeline import Port
from recordmill.errors import DataError
from recordmill.io_connectors import storage
from recordmill.source_protocols import input_names

_FORMAT_VERSION = 1


def note_path(fitted_file: str) -> str:
    return f"{storage.parent_of(fitted_file)}/.{storage.name_of(fitted_file)}.rows"


def note_of(analysis: Analysis, rows: Port) -> bytes:
    """It holds only hashes and numbers."""
    routes = sorted(_routes(analysis, rows), key=json.dumps)
    return json.dumps({"format_version": _FORMAT_VERSION, "routes": routes}).encode()


def was_fitted_on(fitted_file: str, analysis: Analysis, rows: Port) -> bool:
    """Whether it may have been, going by its note. Files of 0.3.0 have none."""
    path = note_path(fitted_file)
    if (content := storage.read_if_present(path)) is None:
        return False
    try:
        learnt = json.loads(content)["routes"]
        return any(_may_meet(one, other) for one in _routes(analysis, rows) for other in learnt)
    except (ValueError, LookupError, TypeError):
        reason = "this note of the rows that were fitted on is damaged. Fit again."
        raise DataError(reason, file=storage.display(path)) from None


def _routes(analysis: Analysis, rows: Port) -> Iterator[dict[str, Any]]:
    for route in analysis.facts[rows].routes:
        source, limits = analysis.plan.node(route.source), limits_of(route.conditions)
        inputs = source.scan.plan.inputs if source.is_source else {}
        versions = zip(
            input_names(source.spec, inputs) if inputs else [], inputs.values(), strict=True
        )
        yield {
            "inputs": sorted(digest(*version)[:16] for version in versions),
            "parts": sorted(route.parts),
            "met": sorted(limits.met),
            "unmet": sorted(limits.unmet),
            "ranges": {key: list(map(repr, ends)) for key, ends in sorted(limits.ranges.items())},
        }


def _may_meet(route: dict[str, Any], other: dict[str, Any]) -> bool:
    if set(route["inputs"]).isdisjoint(other["inputs"]):
        return False
    is_apart = in_other_parts(route["parts"], other["parts"])
    return not (is_apart or _limits(route).excludes(_limits(other)))


def _limits(route: dict[str, Any]) -> Limits:
    ranges = {key: (float(least), float(most)) for key, (least, most) in route["ranges"].items()}
    return Limits(frozenset(route["met"]), frozenset(route["unmet"]), ranges)
