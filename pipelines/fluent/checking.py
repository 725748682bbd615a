"""Planning a call at once, so that a mistake raises where it is made."""

from __future__ import annotations

import pyarrow as pa

from recordmill.engine.logical.pipeline import Pipeline, Port
from recordmill.engine.logical.plan_nodes import InputShare
from recordmill.engine.planner import Planner, physical_plan
from recordmill.pipelines.config.resolved import ports_of
from recordmill.pipelines.fluent.calls import Call, Listed
from recordmill.pipelines.looking import releasing


def checked_schemas(call: Call) -> dict[str, pa.Schema]:
    """By part, the columns that the call gives. It reads no more than a sample of any file."""
    listed = Listed([call], is_for_checks=True)
    config, name = listed.config(), listed.names[call]
    graph = config.graph()
    is_write = name not in graph.rows
    pipeline = config.pipeline() if is_write else Pipeline(nodes=graph.all_nodes)
    frames = {
        node.name: node.spec.with_frame(listed.frames[node.name][:0], f"frame '{node.name}'")
        for node in pipeline.sources
        if node.name in listed.frames
    }
    planner = Planner(binder=listed.calls[0].binder)
    readers = {listed.names[one]: one for one in listed.calls if not one.references}
    planner.sources |= {n: one.source_plans[""] for n, one in readers.items() if one.source_plans}
    with releasing(pipeline):
        logical = planner.logical_plan(pipeline.with_specs(frames))
        physical_plan(logical)
    for source, one in readers.items():
        one.source_plans[""] = planner.sources[source]
    ports = {} if is_write else ports_of(graph.rows[name])
    return {part: logical.schema(_above_shares(port, pipeline)) for part, port in ports.items()}


def _above_shares(port: Port, pipeline: Pipeline) -> Port:
    """A step that asks for a share has moved in the plan, and changes no column."""
    node = next(node for node in pipeline.nodes if node.name == port.step)
    return _above_shares(node.inputs[0], pipeline) if isinstance(node.spec, InputShare) else port
