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
from recordmill.engine.logical.step import Step, Wiring, given_options
from recordmill.errors import ConfigError, ShardingNotFoundError
from recordmill.lazy import load
from recordmill.options import STEP_NAME, options_holding
from recordmill.pipelines.beam.lowering import Collection
from recordmill.pipelines.beam.ptransforms.builder import (
    PipelineBuilder,
    builder_of,
    host_of,
    port_of,
)
from recordmill.pipelines.beam.ptransforms.write import Write
from recordmill.pipelines.config.part_options import PartKeys, options_for_part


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
        self._keys = PartKeys(**{k: options.pop(k) for k in options.keys() & PartKeys.model_fields})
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
        pipeline, step = host_of(inputs), self._step()
        builder = builder_of(pipeline)
        given = list(map(builder.rows_of, inputs if isinstance(inputs, list | tuple) else [inputs]))
        is_alone = step.signature().rows.other_inputs == "consulted" and step.takes_inputs != "any"
        if is_alone and len(given) > 1 + len(options_holding(self._plain, STEP_NAME)):
            raise ConfigError(
                "this step takes one input. Combine several with concat.", key="input"
            )
        step = step.wired(Wiring(len(given)))

        def spec_for(part: str | None) -> Step:
            if not (part and step.signature().sinks):
                return step
            return self._plain(**options_for_part(self._plain, given_options(step), part, ()) or {})

        nodes, below = builder.add_step(
            self.label, type(step).__name__, given, spec_for, self._keys
        )
        for node in nodes:
            for part, sink in node.signature.sinks.items():
                label = f"{node.name.removeprefix(node.label)}.{part}".lstrip(".")
                _ = builder.collection(pipeline, Port(node.name, part)) | label >> Write(sink)
        return builder.collections(pipeline, below)


class _ShareTransform(_StepTransform):
    def expand(self, collection: Any) -> Collection | dict[str, Collection]:
        """The steps above may have other readers, so it is placed among copies of them."""
        if isinstance(collection, dict):
            chosen = self._keys.only or collection
            return collection | {part: self.expand(collection[part]) for part in chosen}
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
