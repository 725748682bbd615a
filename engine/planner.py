"""The one way from a pipeline to its plans, whichever front end made it."""

from __future__ import annotations

from recordmill.contracts import SourcePlan
from recordmill.engine.logical.binder import Binder
from recordmill.engine.logical.leaks.corrections import corrected
from recordmill.engine.logical.leaks.key_types import unstable_types
from recordmill.engine.logical.leaks.refusals import refuse_leaks
from recordmill.engine.logical.pipeline import Node, Pipeline
from recordmill.engine.logical.plan import LogicalPlan
from recordmill.engine.logical.rules.choose_json_types import choose_json_types
from recordmill.engine.logical.rules.place_fits import lower_fits
from recordmill.engine.logical.rules.place_shares import place_shares
from recordmill.engine.logical.rules.place_trial import place_trial
from recordmill.engine.logical.rules.prune_columns import prune_columns
from recordmill.engine.logical.rules.prune_partitions import plan_wanted_files, prune_partitions
from recordmill.engine.logical.rules.require_whole import require_whole
from recordmill.engine.physical.expand_steps import expand_steps
from recordmill.engine.physical.plan import PhysicalPlan
from recordmill.engine.physical.rules.encode_early import encode_early
from recordmill.engine.physical.rules.finish_reading import finish_reading
from recordmill.engine.physical.rules.group_partitions import group_partitions
from recordmill.engine.physical.rules.insert_exchanges import insert_exchanges
from recordmill.engine.physical.rules.map_by_split import map_by_split
from recordmill.engine.physical.rules.size_batches import size_batches
from recordmill.engine.physical.rules.size_for_sinks import size_for_sinks
from recordmill.engine.physical.rules.spill_shared import spill_shared
from recordmill.engine.physical.rules.spread_large_splits import spread_large_splits
from recordmill.errors import ConfigError
from recordmill.io_connectors.in_process import settle
from recordmill.sink_protocols import DryRuns

_LOGICAL_RULES = (place_trial, prune_partitions, prune_columns)
_PHYSICAL_RULES = (
    size_for_sinks,
    group_partitions,
    spread_large_splits,
    spill_shared,
    # After the spills, since a reader cannot stop early past one.
    finish_reading,
    insert_exchanges,
    # These only set options of the operators, and so need them all in place.
    encode_early,
    size_batches,
    map_by_split,
)
# Up to this much input is read whole to see whether a config error comes from a wrong guess.
_QUICK_SURVEY_BYTES = 128 << 20


class Planner:
    """Plans the pipelines of one job, and keeps what that has found out about its sources.

    A source's plan may be a guess: from a sample of its rows, or from only the files that a filter
    lets through. If the steps do not bind to a guess, it is checked against the data before the
    user is told. The driver hands in a better plan where a task finds a guess wrong.
    """

    def __init__(
        self, most_surveyed: float = _QUICK_SURVEY_BYTES, binder: Binder | None = None
    ) -> None:
        self.sources: dict[str, SourcePlan] = {}
        """By node. One that is missing is planned when it is needed."""
        self._of_some_files: set[str] = set()
        self._most_surveyed = most_surveyed
        self._binder = binder or Binder()

    def logical_plan(self, pipeline: Pipeline) -> LogicalPlan:
        """Raises `ConfigError` for what cannot run."""
        plan = choose_json_types(self.bind(pipeline), self._binder)
        plan = without_leaks(require_whole(plan), self._binder)
        for rule in _LOGICAL_RULES:
            plan = rule(plan)
        return plan

    def bind(self, pipeline: Pipeline) -> LogicalPlan:
        """The plan before any rule."""
        if pipeline.trial_rows is not None:
            tables = (node for node in pipeline.sinks if isinstance(node.spec, DryRuns))
            pipeline = pipeline.with_specs({node.name: node.spec.dry_run() for node in tables})
        # It decides which files are planned at all.
        pipeline = pipeline.but(nodes=lower_fits(place_shares(pipeline.nodes)))
        for node in (node for node in pipeline.sources if node.name not in self.sources):
            with node.locating():
                narrow = plan_wanted_files(node, pipeline)
                self.sources[node.name] = narrow or node.spec.plan()
            self._of_some_files |= {node.name} if narrow else set()
        while True:
            try:
                return self._binder.bind(pipeline, self.sources)
            except ConfigError as error:
                if not self._check_guesses(pipeline.sources, error):
                    raise

    def survey(self, sources: list[Node]) -> None:
        """Reads those sources whose plans are guesses, in this process."""
        for node in sources:
            self.sources[node.name] = settle(node.spec, self.sources[node.name])

    def _check_guesses(self, sources: list[Node], error: ConfigError) -> bool:
        """Whether there was one left to check."""
        guessed = [node for node in sources if self.sources[node.name].guessed]
        size = sum(split.size for node in guessed for split in self.sources[node.name].splits)
        if guessed and size <= self._most_surveyed:
            self.survey(guessed)
            return True
        # A column that the steps use may be in the other folders alone.
        narrow = [node for node in sources if node.name in self._of_some_files]
        self.sources |= {node.name: node.spec.plan() for node in narrow}
        self._of_some_files.clear()
        if guessed:
            error.reason += (
                " (Columns were inferred from a sample. If that missed something, "
                "declare it in the reader's `schema`.)"
            )
        return bool(narrow)


def without_leaks(plan: LogicalPlan, binder: Binder) -> LogicalPlan:
    if not plan.steps:
        return plan
    if pipeline := corrected(plan.analysis):
        sources = {node.name: node.scan.plan for node in plan.sources}
        plan = require_whole(binder.bind(pipeline, sources).but(warnings=plan.warnings))
    refuse_leaks(plan.analysis)
    return plan.but(warnings=[*plan.warnings, *dict.fromkeys(unstable_types(plan.analysis))])


def physical_plan(logical: LogicalPlan) -> PhysicalPlan:
    return with_physical_rules(expand_steps(logical))


def with_physical_rules(plan: PhysicalPlan) -> PhysicalPlan:
    for rule in _PHYSICAL_RULES:
        plan = rule(plan)
    return plan
