"""Through random graphs of every step, a row leads to its own source, and both ways agree."""

import contextlib
import random
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st

import recordmill as rm
from recordmill.engine.logical.leaks.refusals import Leak
from recordmill.engine.physical.assigned_shards import AssignedShards
from tests.support import leaky_graphs
from tests.support.leaky_graphs import ROWS, ROWS_PER_DAY, Graph

pytestmark = pytest.mark.usefixtures("generated_models")
EVENTS, CLICKS = leaky_graphs.events(random.Random(1)), leaky_graphs.clicks(random.Random(2))


def event_of(found):
    return int(Path(found["file"]).stem[3:]) * ROWS_PER_DAY + found["record"] - 1


@pytest.mark.slow
@settings(max_examples=25, phases=[Phase.generate])
@given(seed=st.integers(0, 10**6))
def test_both_ways_agree(seed):
    config = {"steps": Graph(seed).steps}
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        mock.patch.object(Leak, "refuse"),
        mock.patch.object(AssignedShards, "require_kept"),
    ):
        leaky_graphs.save(folder, EVENTS, CLICKS)
        try:
            outputs = rm.run(config).outputs
        except (rm.ConfigError, rm.DataError):
            assume(False)
        fates = rm.trace(config, where="true", source="events")
        assert list(map(event_of, fates)) == list(range(ROWS))
        for output in (output for output in outputs if output.rows):
            rows = rm.open_dataset(output.path).to_arrow().to_pylist()
            traced = rm.trace(output.path, row=range(len(rows)))
            up = {(event_of(one), one["row"]) for one in traced if one["source"] == "events"}
            own = {(event, n) for n, row in enumerate(rows) for event in events_in(row)}
            assert own <= up
            if not any("certain" in one for one in [*traced, *fates]):
                for fate in fates:
                    numbers = sorted(number for event, number in up if event == event_of(fate))
                    assert fate.get("rows", {}).get(output.path, []) == numbers[:100]


def events_in(row):
    return [row["row"]] if row.get("row") is not None else row.get("tokens") or ()
