import collections
import itertools

import numpy as np
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

import recordmill
from recordmill import ConfigError, DataError
from recordmill import transforms as t
from recordmill.io_connectors import ParquetSink, ParquetSource
from tests.support.events import KEYS, SETTINGS, TABLES, by_id, events, key_of, run
from tests.support.tiny_sizes import Limits
from tests.support.workbench import values

NEGATIVES = {"type": "negatives", "column": "item"}


@pytest.mark.slow
@settings(max_examples=30)
@given(
    table=TABLES,
    other=st.none() | TABLES.map(lambda table: table[:25]),
    column=st.sampled_from(["item", "name", "id"]),
    key=st.sampled_from([None, *KEYS]),
    count=st.sampled_from([1, 4, 40]),
    power=st.sampled_from([0, 0.75, -10]),
    **SETTINGS,
)
def test_every_draw_is_allowed_and_none_is_missing(
    table, other, column, key, count, power, limits, workers
):
    step = {"type": "negatives", "input": "events", "column": column, "count": count}
    step |= {"exclude_seen_by": key, "popularity_power": power, "into": "drawn"}
    tables = {"events": table} | ({} if other is None else {"other": other})
    found, counts = run(
        [step | {"from": None if other is None else "other"}], limits, workers, **tables
    )
    rows = table.to_pylist()
    source = rows if other is None else other.to_pylist()
    seen = collections.defaultdict(set)
    for row in rows + source if key else ():
        seen[key_of(row, key)].add(row[column])
    seen[None], missing = set(), []
    for own, row in zip(by_id(found), rows, strict=True):
        allowed = (
            {one[column] for one in source} - {None, row[column]} - seen[key and key_of(row, key)]
        )
        drawn = own.pop("drawn")
        assert own == row and set(drawn) <= allowed
        assert len(drawn) == len(set(drawn)) == min(count, len(allowed))
        missing.append(count - len(drawn))
    assert counts.get("rows_short", 0) == np.count_nonzero(missing)
    assert counts.get("negatives_missing", 0) == sum(missing)


@pytest.mark.slow
@pytest.mark.parametrize("power", [0, 0.5])
def test_pairs_come_as_often_as_their_weights_say(job, power):
    rows = {1: 1, 2: 50, 3: 4, 4: 100, 5: 16, 6: 9}
    items = job.parquet(
        "items.parquet", item=[n for n, count in rows.items() for _ in range(count)]
    )
    step = NEGATIVES | {
        "from": "items",
        "count": 2,
        "exclude_seen_by": "user",
        "popularity_power": power,
    }
    rated = job.parquet(user=[1] * 30_000, item=[2, 4] * 15_000)
    drawn = values(job.through(items | {"name": "items"}, rated, step), "negatives")
    found, weights = (
        collections.Counter(map(tuple, drawn)),
        {n: rows[n] ** power for n in (1, 3, 5, 6)},
    )
    total, pairs = sum(weights.values()), list(itertools.permutations(weights, 2))
    wanted = [30_000 * weights[a] / total * weights[b] / (total - weights[a]) for a, b in pairs]
    assert scipy.stats.chisquare([found[pair] for pair in pairs], wanted).pvalue > 0.001


@pytest.mark.slow
def test_draws_follow_the_seed_and_not_the_partitions():
    step = NEGATIVES | {"column": "id", "count": 3, "exclude_seen_by": "user"}
    cases = [
        (step, Limits()),
        (step, Limits(1 << 20, 1, broadcast=1 << 26)),
        (step | {"seed": 1}, Limits()),
    ]
    first, same, other = (by_id(run([s], own, 2, events=events(200, 1))[0]) for s, own in cases)
    assert first == same and sum(a == b for a, b in zip(first, other, strict=True)) < 3


@pytest.mark.slow
def test_in_python_with_a_warning_for_shortfalls(job):
    job.parquet("rows.parquet", item=[1, 9])
    job.parquet("items.parquet", item=[1, 2])
    with pytest.warns(match="1 row.s. got fewer than 2 negatives"), recordmill.pipeline() as p:
        both = [p | n >> t.Read(ParquetSource(path=f"{n}.parquet")) for n in ("rows", "items")]
        both | t.Negatives(column="item", count=2) | t.Write(ParquetSink(path="out"))
    assert list(map(sorted, values("out", "negatives"))) == [[2], [1, 2]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"column": "tags"}, "Explode it first"),
        ({"into": "user"}, "already a column 'user'"),
        ({"from": "other"}, "'item' is int64, but 'item' of the other input is string"),
        ({"from": "other", "column": "user"}, "'from': there is no column 'user'"),
        ({"from": "others"}, "'from': no step above gives 'others'"),
        ({"form": "other"}, "Did you mean 'from'"),
    ],
)
def test_bad_options(job, options, message):
    other = (
        [job.parquet("other.parquet", item=["a"]) | {"name": "other"}] if "from" in options else []
    )
    with pytest.raises(ConfigError, match=message):
        job.through(*other, job.parquet(user=[1], item=[1], tags=[[1]]), NEGATIVES | options)


@pytest.mark.slow
def test_too_many_candidates(job, resize):
    resize(most_candidates=2)
    with pytest.raises(DataError, match="more than 2 values to draw from"):
        job.through(job.parquet(item=[1, 2, 3]), NEGATIVES)
