"""What a release wrote opens whole in every later one."""

import json
from pathlib import Path

import pytest

import recordmill
from tests.support.cluster import ROOT
from tests.support.workbench import command

RELEASES = sorted(Path(__file__).parent.glob("v*"))
pytestmark = pytest.mark.parametrize("stored", RELEASES, ids=lambda path: path.name)


def expected(stored):
    return json.loads((stored / "expected.json").read_text())


def as_json(rows):
    return json.loads(json.dumps(rows, default=str))


@pytest.mark.slow
def test_dataset(stored):
    data = recordmill.open_dataset(stored / "dataset")
    assert as_json([data[row] for row in range(len(data))]) == expected(stored)["rows"]
    assert command("verify", stored / "dataset").stdout == "ok: 12 rows\n"


def test_loader_state(stored):
    batches = recordmill.open_dataset(stored / "dataset").batches(5, shuffle=True, seed=1)
    batches.load_state_dict(json.loads((stored / "loader_state.json").read_text()))
    assert [batch["trip_id"].tolist() for batch in batches] == expected(stored)["after_state"]


@pytest.mark.slow
def test_fitted_files_and_the_shuffle_give_the_same_rows_again(job, stored):
    kinds = ("vocabulary", "scale", "bucketize")
    table = job.table(
        {"type": "read_csv", "path": ROOT / "examples/trips.csv"},
        {"type": "filter", "where": "trip_id <= 12"},
        *({"type": kind, "path": stored / f"{kind}.json"} for kind in kinds),
        {"type": "assign_shards", "num_shards": 2, "shuffle": True},
    )
    assert as_json(table.to_pylist()) == expected(stored)["rows"]
