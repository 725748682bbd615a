"""A step that needs all the rows of an input is never given one job's share of them."""

from __future__ import annotations

from recordmill.engine.logical.plan import Plan
from recordmill.errors import ConfigError


def require_whole(plan: Plan) -> Plan:
    shared_by: dict[str, str] = {}
    for node in plan.nodes:
        above = [shared_by.get(port.step) for port in node.inputs]
        unshared = node.spec._unshared_inputs if node.is_step else ()
        for number, cause in enumerate(above):
            if cause and number in (*node.whole_inputs, *unshared):
                with node.locating():
                    raise ConfigError(
                        f"this step needs all the rows of '{node.inputs[number]}', but "
                        f"'{cause}' leaves it one job's share. Put auto_shard after this "
                        "step, with the policy auto or data.",
                        key="input",
                    )
        own = node.name if node.is_step and node.spec._takes_share else node.shared_by
        if cause := own or next(filter(None, above), None):
            shared_by[node.name] = cause
    return plan
