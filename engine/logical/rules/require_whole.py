"""A step that needs all the rows of an input is never given one job's share of them."""

from __future__ import annotations

from recordmill.engine.logical.plan import LogicalPlan
from recordmill.engine.logical.plan_nodes import takes_share
from recordmill.errors import ConfigError


def require_whole(plan: LogicalPlan) -> LogicalPlan:
    shared_by: dict[str, str] = {}
    for node in plan.nodes:
        above = [shared_by.get(port.step) for port in node.inputs]
        for number, cause in enumerate(above):
            if cause and number in (*node.whole_inputs, *node.rows.unshared_inputs):
                with node.locating():
                    raise ConfigError(
                        f"this step needs all the rows of '{node.inputs[number]}', but "
                        f"'{cause}' leaves it one job's share. Put auto_shard after this "
                        "step, with the policy auto or data.",
                        key="input",
                    )
        sharer = node.name if takes_share(node.spec) else node.shared_by
        if cause := sharer or next(filter(None, above), None):
            shared_by[node.name] = cause
    return plan
