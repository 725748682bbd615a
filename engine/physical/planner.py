"""The passes, in order."""

from __future__ import annotations

from recordmill.engine.logical.find_identities import find_identities
from recordmill.engine.logical.plan import Plan
from recordmill.engine.logical.prune_partitions import prune_partitions
from recordmill.engine.logical.rules.choose_json_types import choose_json_types
from recordmill.engine.logical.rules.compare_encodings import compare_encodings
from recordmill.engine.logical.rules.place_trial import place_trial
from recordmill.engine.logical.rules.prune_columns import prune_columns
from recordmill.engine.logical.rules.require_whole import require_whole
from recordmill.engine.physical.expand_steps import expand_steps
from recordmill.engine.physical.rules.encode_early import encode_early
from recordmill.engine.physical.rules.finish_reading import finish_reading
from recordmill.engine.physical.rules.group_partitions import group_partitions
from recordmill.engine.physical.rules.insert_exchanges import insert_exchanges
from recordmill.engine.physical.rules.size_batches import size_batches
from recordmill.engine.physical.rules.size_for_sinks import size_for_sinks
from recordmill.engine.physical.rules.spill_shared import spill_shared
from recordmill.engine.physical.rules.spread_large_splits import spread_large_splits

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
