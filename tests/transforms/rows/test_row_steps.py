import datetime
import decimal

import pyarrow as pa
import pytest

from recordmill import ConfigError, DataError
from recordmill.engine.runtime.partition_spec import SplitInput
from recordmill.transforms.rows.columns import _filled
from tests.support.workbench import values


@pytest.fixture
def small(job):
    return job.csv(id=[1, 2, 3], I1=[5, None, -1], I2=[None, 2, 3], text=["a", None, "7"])


def test_select_orders_renames_and_takes_ranges_and_patterns(job, small):
    table = job.table(small, {"type": "select", "columns": ["t*", {"key": "id"}, "I1..I2"]})
    assert table.column_names == ["text", "key", "I1", "I2"]
    table = job.table(small, {"type": "select", "drop": "I?", "rename": {"id": "key"}})
    assert table.to_pydict() == {"key": [1, 2, 3], "text": ["a", None, "7"]}


def test_only_used_columns_are_parsed(job):
    reader = job.csv(id=[1, 2], x=[5, 6], broken=["oops", "no"]) | {"schema": {"broken": "int64"}}
    steps = {"type": "filter", "where": "x > 5"}, {"type": "select", "columns": ["id"]}
    assert job.table(reader, *steps).to_pydict() == {"id": [2]}
    with pytest.raises(DataError, match="broken"):
        job.table(reader, steps[0])


def test_cast(job):
    reader = job.parquet(n=[2**24 + 1, 0], at=["2026-01-31 10:00:00", "2026-01-31T10:00:00+02:00"])
    table = job.table(reader, {"type": "cast", "columns": {"n": "float32", "at": "timestamp"}})
    assert table["n"].to_pylist() == [2**24, 0] and table["n"].type == pa.float32()
    assert [at.hour for at in table["at"].to_pylist()] == [10, 8]


@pytest.mark.parametrize(("value", "kind"), [(1.5, "int64"), (300, "uint8"), ("x", "float32")])
def test_a_lossy_cast_fails_by_column(job, value, kind):
    with pytest.raises(DataError, match=f"column 'x'.*cannot cast to {kind}"):
        job.table(job.parquet(x=[value]), {"type": "cast", "columns": {"x": kind}})


def test_fill_null(job, small):
    table = job.table(small, {"type": "fill_null", "columns": {"I*": 0, "text": ""}})
    assert table.to_pylist()[1] == {"id": 2, "I1": 0, "I2": 2, "text": ""}
    with pytest.raises(ConfigError, match="0.5 is no value for column 'I1'"):
        job.table(small, {"type": "fill_null", "columns": {"I1": 0.5}})


def test_an_empty_filler_does_not_uncover_the_bytes_under_a_null():
    hidden = pa.array(["a", "secret", "c", ""]).buffers()[1:]
    for nulls, wanted in {0b1101: ["", "c", ""], 0b0111: ["secret", "c", ""]}.items():
        column = pa.Array.from_buffers(pa.string(), 4, [pa.py_buffer(bytes([nulls])), *hidden])
        assert _filled(column[1:], pa.scalar("")).to_pylist() == wanted


@pytest.fixture
def wide(job):
    """4 MB of CSV, so two of the reader's usual blocks, and a last row that is bad."""
    path = job.folder / "wide.csv"
    header = ",".join(["id", *(f"c{n}" for n in range(30))])
    path.write_text(header + "\n" + "".join(f"{n}{',,abcdefghijk' * 15}\n" for n in range(20_000)))
    with path.open("a") as file:
        file.write("1," * 40 + "1\n")
    return {"type": "read_csv", "path": str(path), "schema": {"id": "int64", "c0..c29": "string"}}


FILL_ALL = {"type": "fill_null", "columns": {"c*": "-"}}


@pytest.mark.slow
def test_larger_batches_for_many_columns_change_no_row(job, wide):
    reader, half = wide | {"max_bad_rows": 1}, {"type": "sample", "fraction": 0.5}
    table = job.table(reader, FILL_ALL, half)
    assert table["id"].equals(job.table(reader, half)["id"])
    assert {tuple(row.values())[1:] for row in table.to_pylist()} == {("-", "abcdefghijk") * 15}


@pytest.mark.slow
def test_larger_batches_do_not_read_on_past_a_limit(job, wide):
    assert len(job.table(wide, FILL_ALL, {"type": "limit", "rows": 5})) == 5
    with pytest.raises(DataError, match="line 20002"):
        job.table(wide, FILL_ALL)


def test_derive_keeps_rows_together_when_batches_share_a_query(job):
    path = job.folder / "in.csv"
    path.write_text("id,text\n" + "".join(f"{n},{'x' * 300}\n" for n in range(20_000)))
    reader = {"type": "read_csv", "path": str(path)}
    table = job.table(reader, {"type": "derive", "columns": {"twice": "2 * id", "text": "'x'"}})
    assert table["id"].to_pylist() == list(range(20_000))
    assert table["twice"].to_pylist() == list(range(0, 40_000, 2))


def test_filter_drops_null_and_counts(job, small):
    assert values(job.through(small, {"type": "filter", "where": "i1 > 0 -- positive"})) == [1]
    assert (job.summary.rows_read, job.summary.rows_filtered) == (3, 2)


def test_derive(job, small):
    columns = {
        "half": "id * 0.5",
        "I1..I2": "coalesce(_, 0) + 1",
        "pair": "list_transform([id, I2], lambda v: v + 1)",
        "day": "date '2026-01-31' + id::int",
        "one": 1,
    }
    assert job.table(small, {"type": "derive", "columns": columns}).to_pylist()[0] == {
        "id": 1,
        "I1": 6,
        "I2": 1,
        "text": "a",
        "half": 0.5,
        "pair": [2, None],
        "day": datetime.date(2026, 2, 1),
        "one": 1,
    }


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("idd > 0", "no column 'idd'. Did you mean 'id'"),
        ("id > avg(id)", "aggregate avg"),
        ("count(*) > 0", "aggregate count"),
        ("row_number() over () < 3", "window function"),
        ("id in (select 1)", "subquery"),
        ("random() < 0.5", "volatile function random"),
        ("uuid() is not null", "volatile function uuid"),
        ("now() is not null", "volatile function now"),
        ("current_date is not null", "volatile current_date"),
        ("ago(interval 1 day) is null", "volatile"),
        ("unnest([true, false])", "unnest"),
        ("true) from read_csv('in.csv') where (true", "not one SQL expression"),
        ("true; select 1", "not one SQL expression"),
        ("true from rows", "not one SQL expression"),
        ("id + 1", "true or false"),
        ("nope(id)", "nope"),
    ],
)
def test_refused_expressions(job, small, where, message):
    with pytest.raises(ConfigError, match=message):
        job.table(small, {"type": "filter", "where": where})


def test_an_expression_that_fails_on_a_row(job, small):
    with pytest.raises(DataError, match="step 'derive' cannot evaluate.* on text"):
        job.table(small, {"type": "derive", "columns": {"n": "text::int"}})


def test_samples_in_a_row_are_independent(job):
    reader, half = job.csv(id=range(8000)), {"type": "sample", "fraction": 0.5}
    assert 1850 < len(values(job.through(reader, half, half))) < 2150


@pytest.mark.slow
def test_sample_by_key_and_condition(job):
    reader = job.csv(id=range(2000), user=[n // 4 for n in range(2000)])
    kept = values(job.through(reader, {"type": "sample", "fraction": 0.3, "key": "user"}), "user")
    assert 400 < len(kept) == 4 * len(set(kept)) < 800
    step = {"type": "sample", "fraction": 0, "where": "id >= 3"}
    assert values(job.through(reader, step)) == [0, 1, 2]


@pytest.mark.slow
def test_limit_and_trial_runs_stop_reading(job, monkeypatch):
    reader = job.csv(id=range(300_000), split_bytes=100_000) | {"schema": {"id": "int64"}}
    splits, read = set(), SplitInput.read
    monkeypatch.setattr(SplitInput, "read", lambda o, t: splits.add(o.ordinal) or read(o, t))
    assert values(job.through(reader, {"type": "limit", "rows": 25})) == list(range(25))
    assert job.summary.rows_read - job.summary.rows_filtered == 25
    assert values(job.through(reader, limit=25)) == list(range(25))
    assert (job.summary.rows_read, job.summary.rows_filtered) == (25, 0)
    job.through(reader, {"type": "derive", "columns": {"n": "id"}}, {"type": "limit", "rows": 25})
    assert job.summary.rows_read - job.summary.rows_filtered == 25
    assert splits == {0}


def test_concat_lines_up_by_name_after_branches_used_different_columns(job):
    steps = [
        job.csv("a.csv", id=[1, 2], x=[1, 0]),
        {"type": "filter", "where": "x = 1"},
        job.csv("b.csv", x=[0], id=[3]) | {"name": "b"},
        {"type": "concat", "input": ["filter", "b"]},
        {"type": "select", "columns": ["id"]},
    ]
    assert values(job.through(*steps)) == [1, 3]
    steps[2] = job.csv("b.csv", id=[3]) | {"name": "b"}
    with pytest.raises(ConfigError, match="input 2 has no column 'x'"):
        job.through(*steps)


@pytest.mark.slow
def test_zip_pairs_by_position(job):
    left = job.csv("a.csv", id=range(3000), split_bytes=900) | {"name": "a"}
    right = job.csv("b.csv", twice=range(0, 6000, 2), split_bytes=7000) | {"name": "b"}
    pair = {"type": "zip", "input": ["b", "a"]}
    assert job.table(left, right, pair).to_pylist() == [
        {"twice": 2 * n, "id": n} for n in range(3000)
    ]
    with pytest.raises(DataError, match="2 and 3,000 rows"):
        job.table(left, job.csv("b.csv", twice=[0, 2]) | {"name": "b"}, pair)


@pytest.mark.slow
def test_deduplicate_keeps_the_first_in_order(job, resize):
    resize(fewest_cells=5, most_cells=5)
    keys = [None if n % 50 == 0 else f"k{n * n % 211}" for n in range(3000)]
    reader = job.csv(id=range(3000), key=keys, split_bytes=2000)
    firsts = sorted(keys.index(key) for key in set(keys))
    assert values(job.through(reader, {"type": "deduplicate", "key": "key"})) == firsts
    assert job.summary.rows_filtered == 3000 - len(firsts)
    rows = job.parquet(a=[[1], [1], [1, 2], [], None, None], b=["x", "x", "x", "", "", ""])
    assert job.table(rows, {"type": "deduplicate"})["a"].to_pylist() == [[1], [1, 2], [], None]


USER_CODE = """
import pyarrow.compute as pc

def scale(batch, by):
    return {"id": pc.multiply(batch["id"], by)}

def evens(batch):
    return batch.filter(pc.equal(pc.bit_wise_and(batch["id"], 1), 0))

def broken(batch):
    return {"id": [1 // (len(batch) - 3)]}
"""


@pytest.mark.slow
def test_python_step(job, small):
    module = job.folder / "my_row_steps.py"
    module.write_text(USER_CODE)
    scale = {"type": "python", "function": "my_row_steps:scale", "arguments": {"by": 10}}
    steps = [small, {"type": "python", "function": "my_row_steps:evens"}, scale]
    steps.append({"type": "write_parquet", "path": "out", "if_exists": "overwrite"})
    assert job.run(*steps).rows_filtered == 2 and values("out") == [20]
    assert job.run(*steps).status == "up_to_date"
    module.write_text(USER_CODE + "# edited\n")
    assert job.run(*steps).status == "written"
    with pytest.raises(Exception, match="step 'python' failed: ZeroDivisionError"):
        job.table(small, {"type": "python", "function": "my_row_steps:broken"})


@pytest.mark.parametrize(
    ("sql", "kind"),
    [
        ("numeric_a * 0.5", pa.float64()),
        ("numeric_a * 0.5 + length('decimal') -- numeric", pa.float64()),
        ("{'half': numeric_a * 0.5}", pa.struct({"half": pa.float64()})),
        ("numeric_a::decimal(9, 2)", pa.decimal128(9, 2)),
        ("try_cast(numeric_a as numeric(9, 2))", pa.decimal128(9, 2)),
        ("[numeric_a]::dec(9, 2)[]", pa.list_(pa.decimal128(9, 2))),
        ("prices[1]", pa.decimal128(3, 2)),
    ],
)
def test_a_result_is_decimal_only_if_a_decimal_is_used_or_asked_for(job, sql, kind):
    reader = job.parquet(numeric_a=[3], prices=[[decimal.Decimal("1.25")]])
    assert job.table(reader, {"type": "derive", "columns": {"y": sql}})["y"].type == kind
