"""The passes, in order."""

from __future__ import annotations

from recordmill.engine.passes.choose_json_types import choose_json_types
from recordmill.engine.passes.compare_encodings import compare_encodings
from recordmill.engine.passes.encode_early import encode_early
from recordmill.engine.passes.expand_steps import expand_steps
from recordmill.engine.passes.find_identities import find_identities
from recordmill.engine.passes.finish_reading import finish_reading
from recordmill.engine.passes.group_partitions import group_partitions
from recordmill.engine.passes.insert_exchanges import insert_exchanges
from recordmill.engine.passes.place_trial import place_trial
from recordmill.engine.passes.prune_columns import prune_columns
from recordmill.engine.passes.prune_partitions import prune_partitions
from recordmill.engine.passes.require_whole import require_whole
from recordmill.engine.passes.size_batches import size_batches
from recordmill.engine.passes.size_for_sinks import size_for_sinks
from recordmill.engine.passes.spill_shared import spill_shared
from recordmill.engine.passes.spread_large_splits import spread_large_splits
from recordmill.engine.plan import Plan

# `place_shares` comes before all of these, since it decides which files are planned at all.
_PASSES = (
    choose_json_types,
    find_identities,
    require_whole,
    compare_encodings,
    place_trial,
    prune_partitions,
    prune_columns,
    expand_steps,
    size_for_sinks,
    group_partitions,
    spread_large_splits,
    spill_shared,
    finish_reading,
    insert_exchanges,
    encode_early,
    size_batches,
)


def planned(plan: Plan) -> Plan:
    """The plan, ready to be lowered. Raises `ConfigError` for what cannot run."""
    for one in _PASSES:
        plan = one(plan)
    return plan
