"""Where a trial stops reading: at the sources, or else below the steps that need them whole."""

from __future__ import annotations

from recordmill.engine.logical.plan import Plan, Port


def place_trial(plan: Plan) -> Plan:
    if plan.trial_rows is None:
        return plan
    whole: set[str] = set()
    for node in reversed(plan.nodes):
        numbers = range(len(node.inputs)) if node.name in whole else node.whole_inputs
        whole.update(node.inputs[number].step for number in numbers)
    cut: set[str] = set()
    places: set[tuple[str, Port | None]] = set()
    for node in (node for node in plan.nodes if node.name not in whole):
        partial = [port for n, port in enumerate(node.inputs) if n not in node.whole_inputs]
        places.update((node.name, port) for port in partial if port.step not in cut)
        if node.is_source:
            places.add((node.name, None))
        if partial or node.is_source:
            cut.add(node.name)
    return plan.but(trial_cuts=frozenset(places))
