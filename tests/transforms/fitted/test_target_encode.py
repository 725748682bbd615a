import json
import random
from pathlib import Path

import numpy as np
import pytest

from recordmill import ConfigError, DataError
from recordmill.transforms.fitted import target_means
from tests.support.workbench import contents, values

ENCODE = {"type": "target_encode", "columns": ["city", "tags"], "target": "y", "smoothing": 2}
SPLIT = {"type": "split", "where": {"train": "id < 400", "eval": "otherwise"}}
FOLDS_DRAWN = {}


def made_up(count=500):
    draw = random.Random(0)
    return {
        "id": list(range(count)),
        "city": [draw.choice([None, f"c{int(draw.paretovariate(0.5))}"]) for _ in range(count)],
        "tags": [draw.choices(range(9), k=draw.randrange(3)) for _ in range(count)],
        "y": [draw.choice([None, 0.0, 1.0, 2.5]) for _ in range(count)],
    }


def count_noting_folds(fit, partition, context, real=target_means.Fit.count):
    for own in partition:
        drawn = target_means.fold_of(own.ids, fit.salt, fit.folds)
        FOLDS_DRAWN.update(zip(own.data["id"].to_pylist(), drawn.tolist(), strict=True))
    return real(fit, partition, context)


@pytest.mark.slow
@pytest.mark.parametrize("rows", ["split.train", "split.eval", "read_parquet"])
@pytest.mark.parametrize("path", ["means.json", "means.parquet"])
def test_against_a_plain_model(job, monkeypatch, resize, rows, path):
    resize(fewest_cells=3, most_cells=3)
    data, folds = made_up(), FOLDS_DRAWN
    folds.clear()

    def mean(name, value, row):
        others = [n for n in range(400) if data["y"][n] is not None and folds[n] != folds.get(row)]
        items = data["tags"] if name == "tags" else [[city] for city in data["city"]]
        own = [data["y"][n] for n in others for item in items[n] if item == value]
        return (sum(own) + 2 * np.mean([data["y"][n] for n in others])) / (len(own) + 2)

    monkeypatch.setattr(target_means.Fit, "count", count_noting_folds)
    step = ENCODE | {"input": rows, "fit_on": "split.train", "path": path}
    table = job.table(job.parquet(**data), SPLIT, step)
    assert set(folds.values()) == set(range(5))
    assert len(table) == {"split.train": 400, "split.eval": 100}.get(rows, 500)
    for row in table.to_pylist():
        n = row["id"]
        assert row["city"] == pytest.approx(data["city"][n] and mean("city", data["city"][n], n))
        assert row["tags"] == pytest.approx([mean("tags", tag, n) for tag in data["tags"][n]])
    later = job.table(
        job.parquet(city=["c1", "new"], tags=[[], []]), {"type": "target_encode", "path": path}
    )
    assert later["city"].to_pylist() == pytest.approx([mean("city", c, -1) for c in ("c1", "new")])


@pytest.mark.slow
def test_a_rows_own_target_does_not_reach_it(job):
    data = made_up(60) | {"y": [0.1 * n for n in range(60)]}
    step = ENCODE | {"fit_on": "read_parquet"}
    before = job.table(job.parquet(**data), step).drop_columns("y").to_pylist()
    data["y"][7] = 1e18
    after = job.table(job.parquet(**data), step).drop_columns("y").to_pylist()
    assert before[7] == after[7] and before != after


def test_the_same_bytes_on_dask(job, dask):
    data = made_up()
    reader = job.csv(split_bytes=1000, id=data["id"], city=data["city"], y=data["y"])
    step = ENCODE | {"columns": "city", "input": "read_csv", "fit_on": "split.train", "path": "m"}
    steps = reader, SPLIT, step, {"type": "write_parquet", "path": "out"}
    job.run(*steps)
    local = contents(job.folder)
    assert job.run(*steps, force=True, beam_options=dask.flags).status == "written"
    assert contents(job.folder) == local and len(values("out")) == 500
    assert json.loads(Path("m").read_text())["target"] == "y"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"target": None}, "required"),
        ({"target": "z"}, "no column 'z'"),
        ({"target": "city"}, "cannot also be"),
        ({"columns": "tags", "target": "city"}, "number or a bool"),
        ({"input": "explode"}, "could leak"),
    ],
)
def test_bad_options(job, change, message):
    step = ENCODE | {"input": "read_parquet", "fit_on": "read_parquet"} | change
    above = [{"type": "explode", "columns": "tags"}] if "input" in change else []
    with pytest.raises(ConfigError, match=message):
        job.through(job.parquet(**made_up(9)), *above, step)


@pytest.mark.slow
def test_no_target_to_learn_from(job):
    reader = job.parquet(city=["a"], tags=[[1]], y=[float("nan")])
    with pytest.raises(DataError, match="no value to fit on"):
        job.through(reader, ENCODE | {"fit_on": "read_parquet"})
