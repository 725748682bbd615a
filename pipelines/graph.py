"""A config's plan: its sources planned, every pass run, and the fingerprints of the job."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from recordmill.contracts import Output, Run, SourcePlan
from recordmill.engine.compute.hashing import digest
from recordmill.engine.logical.find_identities import sink_identity, source_identity
from recordmill.engine.logical.plan import Node, Plan, Port
from recordmill.engine.logical.provenance import run_of
from recordmill.engine.logical.rules.place_shares import place_shares
from recordmill.engine.physical.planner import planned
from recordmill.engine.runtime.metrics import FILTERED, Metrics, WarningCheck, part_count
from recordmill.engine.user_code.fingerprint import defining_file
from recordmill.errors import ConfigError
from recordmill.io_connectors import storage
from recordmill.io_connectors.in_process import settle
from recordmill.io_connectors.tables.dry_run import FinishedSink
from recordmill.pipelines.config.loading import Config
from recordmill.pipelines.pruning import plan_pruned
from recordmill.sink_protocols import DryRuns
from recordmill.source_protocols import MayReadOutputs

# Up to this much input is read whole to see whether a config error comes from a wrong guess.
_QUICK_SURVEY_BYTES = 128 << 20


def recipe_of(config: Config, limit: int | None) -> str:
    """The fingerprint of a config, apart from its input."""
    return digest([_identity(node) for node in config.nodes], config.seed, limit)


def _identity(node: Node) -> Any:
    spec = node.spec
    if node.is_step:
        with node.locating():
            own = spec._identity()
    else:
        own = source_identity(spec) if node.is_source else sink_identity(spec)
    if ":" in node.type:
        own = [own, defining_file(type(spec))]
    return [node.name, [str(port) for port in node.inputs], own]


class Graph:
    def __init__(
        self,
        config: Config,
        limit: int | None = None,
        first_split: int = 0,
        is_addition: bool = False,
    ) -> None:
        self._is_addition = is_addition or config.incremental
        self.config = config
        self.recipe = recipe_of(config, limit)
        self._limit = limit
        self._first_split = first_split
        self.nodes = place_shares(config.nodes if limit is None else _for_trial(config.nodes))
        self.plans: dict[str, SourcePlan] = {}
        pruned = []
        for node in self.sources:
            with node.locating():
                # An incremental dataset records every file that it has seen.
                narrow = None if config.incremental else plan_pruned(node, self.nodes)
                self.plans[node.name] = narrow or node.spec.plan()
            pruned += [node] if narrow else []
        try:
            self.plan = self._checked_plan()
        except ConfigError:
            if not pruned:
                raise
            # A column that the steps use may be in the other folders alone.
            self.plans |= {node.name: node.spec.plan() for node in pruned}
            self.plan = self._checked_plan()
        # A survey must not change them: a rerun starts from the same guess, and makes none.
        self.runs: dict[str, Run] = {
            node.name: run_of(self.plan, node, job, config.name, config.params)
            for node, job in zip(self.sinks, self.jobs(), strict=True)
        }

    @property
    def sources(self) -> list[Node]:
        return [node for node in self.nodes if node.is_source]

    @property
    def sinks(self) -> list[Node]:
        return [node for node in self.nodes if node.is_sink]

    def jobs(self, inputs: Sequence[Mapping[str, str]] | None = None) -> list[str]:
        """For each sink, a hash of the config and of each source's inputs."""
        # A job that rewrites its input in place is done once that is its own output.
        inputs = inputs or [
            {
                k: v
                for k, v in self.plans[node.name].inputs.items()
                if not (isinstance(node.spec, MayReadOutputs) and node.spec.is_rewritten(k))
            }
            for node in self.sources
        ]
        job = digest(self.recipe, inputs, *self._file_versions)
        return [digest(job, number) for number in range(len(self.sinks))]

    @functools.cached_property
    def _file_versions(self) -> list[str]:
        return [one for node in self.nodes if node.is_step for one in node.spec._file_versions()]

    @property
    def fingerprint(self) -> str:
        return digest([run.fingerprint for run in self.runs.values()])

    def leave(self, finished: Mapping[str, Output]) -> None:
        """These sinks have their rows already, and must not get them again."""
        self.nodes = [
            node.but(spec=FinishedSink(output=finished[node.name]))
            if node.name in finished
            else node
            for node in self.nodes
        ]
        self.plan = self._checked_plan()

    @property
    def split_range(self) -> list[int]:
        """The numbers that an incremental run's splits take."""
        count = sum(len(plan.splits) for plan in self.plans.values())
        return [self._first_split, self._first_split + count] if self.config.incremental else []

    def replan(self, name: str, plan: SourcePlan) -> None:
        self.plans[name] = plan
        self.plan = self._checked_plan()

    def _checked_plan(self) -> Plan:
        try:
            return self._planned()
        except ConfigError as error:
            guessed = [node for node in self.sources if self.plans[node.name].guessed]
            if not guessed:
                raise
            sizes = (split.size for node in guessed for split in self.plans[node.name].splits)
            if sum(sizes) > _QUICK_SURVEY_BYTES:
                error.reason += (
                    " (Columns were inferred from a sample. If that missed something, "
                    "declare it in the reader's `schema`.)"
                )
                raise
        for node in guessed:
            self.plans[node.name] = settle(node.spec, self.plans[node.name])
        return self._planned()

    def _planned(self) -> Plan:
        plan = planned(
            Plan(
                nodes=self.nodes,
                sources=dict(self.plans),
                seed=self.config.seed,
                trial_rows=self._limit,
                first_split=self._first_split,
                allow_empty=self._is_addition,
                incremental=self.config.incremental,
            )
        )
        checks, exports = plan.duties.checks, plan.duties.exports
        read = {port for node in self.nodes for port in node.inputs}
        for port in (port for node in self.nodes for port in node.outputs if port not in read):
            checks[f"{port} unused"] = _UnusedPart(port)
        for path in [*exports] if self._limit is not None else ():
            del exports[path]
            checks[path] = WarningCheck(
                f"a trial writes no fitted file to {storage.display(path)}."
            )
        return plan


def _for_trial(nodes: Sequence[Node]) -> list[Node]:
    return [
        node.but(spec=node.spec.dry_run()) if isinstance(node.spec, DryRuns) else node
        for node in nodes
    ]


@dataclass(frozen=True)
class _UnusedPart:
    port: Port

    def __call__(self, metrics: Metrics) -> None:
        rows = metrics.counts[self.port.step, part_count(self.port.part)]
        metrics.counts[self.port.step, FILTERED] += rows
        message = f"no step reads '{self.port}', so its {{count}} rows count as filtered."
        metrics.warnings[self.port.step, message] = rows
