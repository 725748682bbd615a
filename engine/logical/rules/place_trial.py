"""Where a trial stops reading: at the sources, or else below the steps that need them whole."""

from __future__ import annotations

from recordmill.engine.logical.pipeline import Port
from recordmill.engine.logical.plan import LogicalPlan


def place_trial(plan: LogicalPlan) -> LogicalPlan:
    if plan.pipeline.trial_rows is None:
        return plan
    whole: set[str] = set()
    for node in reversed(plan.nodes):
        numbers = range(len(node.inputs)) if node.name in whole else node.whole_inputs
        whole.update(node.inputs[number].step for number in numbers)
    cut: set[str] = set()
    cuts: set[tuple[str, Port | None]] = set()
    for node in (node for node in plan.nodes if node.name not in whole):
        partial = [port for n, port in enumerate(node.inputs) if n not in node.whole_inputs]
        cuts.update((node.name, port) for port in partial if port.step not in cut)
        if node.is_source:
            cuts.add((node.name, None))
        if partial or node.is_source:
            cut.add(node.name)
    return plan.but(trial_cuts=frozenset(cuts))
