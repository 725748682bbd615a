"""Each step as a `PTransform`. The steps themselves know nothing of Beam."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import apache_beam as beam

from recordmill.engine.logical.pipeline import Node, Port, above
from recordmill.engine.logical.plan_nodes import InputShare
from recordmill.engine.logical.rules.place_shares import place_shares
from recordmill.engine.logical.step import Step, Wiring
from recordmill.errors import ConfigError, ShardingNotFoundError
from recordmill.lazy import load
from recordmill.options import STEP_NAME, options_holding
from recordmill.pipelines.beam.lowering import Collection
from recordmill.pipelines.beam.ptransforms.builder import PipelineBuilder, builder_of, port_of
from recordmill.pipelines.beam.ptransforms.write import Write


@functools.cache
def as_transform(reference: str) -> Any:
    kind = load(reference)
    if not issubclass(kind, Step):
        return kind
    asks_for_share = issubclass(kind, InputShare)
    members = {"__module__": "recordmill.transforms", "__doc__": kind.__doc__, "_plain": kind}
    return type(
        kind.__name__, (_ShareTransform if asks_for_share else _StepTransform, kind), members
    )


class _StepTransform(beam.PTransform):
    _plain: Any

    def __init__(self, **options: Any) -> None:
        self._plain.__init__(self, **options)
        beam.PTransform.__init__(self)

    def _step(self) -> Step:
        step: Any = object.__new__(self._plain)
        fields = dataclasses.fields(self._plain)
        vars(step).update({field.name: getattr(self, field.name) for field in fields})
        return step

    def _extract_input_pvalues(self, inputs: Any) -> Any:
        # Beam would take a list of collections for a list of elements.
        return super()._extract_input_pvalues(tuple(inputs) if isinstance(inputs, list) else inputs)

    def expand(self, inputs: Any) -> Collection | dict[str, Collection]:
        collections = inputs if isinstance(inputs, list | tuple) else [inputs]
        ports, pipeline = [port_of(one) for one in collections], collections[0].pipeline
        builder = builder_of(pipeline)
        step = self._step()
        is_alone = step.signature().rows.other_inputs == "consulted"
        if is_alone and len(ports) > 1 + len(options_holding(self._plain, STEP_NAME)):
            raise ConfigError(
                "this step takes one input. Combine several with concat.", key="input"
            )
        node = builder.add(self.label, step.wired(Wiring(len(ports))), ports)
        outputs = {port.part: builder.collection(pipeline, port) for port in node.outputs}
        for part, sink in node.signature.sinks.items():
            _ = outputs[part] | part >> Write(sink)
        return outputs.get("", outputs)


class _ShareTransform(_StepTransform):
    def expand(self, collection: Any) -> Collection:
        """The steps above may have other readers, so it is placed among copies of them."""
        builder, port = builder_of(collection.pipeline), port_of(collection)
        share: Any = self._step()
        node = Node(name="", type=self._plain.__name__, spec=share, inputs=(port,))
        chain = above([node], builder.nodes)
        if share.policy == "off":
            return collection
        if _is_chain_from_source(chain):
            port = _add_copies(builder, place_shares([*chain, node]))
        elif share.policy in ("file", "hint"):
            raise ShardingNotFoundError(
                f"cannot share by {share.policy}: a step above needs all the rows, or there is no "
                "Read. Put AutoShard before that step, or use the policy 'data'."
            )
        else:
            (port,) = builder.add(self.label, share.by_position(), [port]).outputs
        return builder.collection(collection.pipeline, port)


def _is_chain_from_source(nodes: Sequence[Node]) -> bool:
    return nodes[0].is_source and all(
        len(node.inputs) == 1 and node.outputs == [Port(node.name)] and node.is_row_wise
        for node in nodes[1:]
    )


def _add_copies(builder: PipelineBuilder, chain: Sequence[Node]) -> Port:
    ports: list[Port] = []
    for node in chain:
        facts = {key: getattr(node, key) for key in ("chosen_columns", "parses_all", "shared_by")}
        ports = builder.add(node.name.strip(), node.spec, ports, **facts).outputs
    return ports[0]
