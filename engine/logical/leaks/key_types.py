"""Keys whose types were inferred. Another file may change the type, and with it every hash."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from recordmill.engine.logical.bound_step import Use
from recordmill.engine.logical.leaks.analysis import Analysis
from recordmill.engine.logical.leaks.refusals import listed


def unstable_types(analysis: Analysis) -> Iterator[str]:
    """A warning for each step that writes ids which it makes of such a column."""
    for node in analysis.plan.steps:
        by_source = defaultdict(list)
        for name, use in node.bound.reads_of(0).items():
            source = analysis.facts[node.inputs[0]].columns[name].inferred_by
            if source and use in (Use.TYPED, Use.HASHED) and name in node.bound.columns:
                by_source[source].append(name)
        for source, names in by_source.items():
            yield (
                f"the type of {listed(names)} was inferred, and step '{node.label}' treats 1 and "
                f'"1" differently, so another file could change every result. Declare the type in '
                f"the `schema` of '{source}'."
            )
