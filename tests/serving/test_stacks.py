"""Like columns are served as one stack, with the values and messages of each by itself."""

import pyarrow as pa
import pytest

import recordmill
from recordmill import DataError
from recordmill.engine.sql import expressions, prepared
from recordmill.serving.stacks import MOST_ROWS

COLUMNS = {
    "label": [1, 0, 1, None],
    "x1": [1.5, None, -0.0, 0.0],
    "x2": [None, 7.0, 1e30, None],
    "x3": [2.0, 2.0, None, 9.0],
    "c1": ["a", "größe", None, "a"],
    "c2": [None, "a", "b" * 30, "b" * 30],
    "c3": ["größe", None, "größe", "a"],
}
FILL = {"type": "fill_null", "columns": {"x*": 0, "c1..c2": ""}}
LOG = {"type": "derive", "columns": {"x*": "ln(_ + 1)::float"}}
IDS = {"type": "vocabulary", "columns": "c*", "fit_on": "derive"}


def served(job, *steps):
    write = {"serve_from": "read_parquet"}
    out = job.through(job.parquet(**COLUMNS), *steps, write=write)
    return recordmill.load_transform(out), recordmill.open_dataset(out).to_arrow()


@pytest.mark.parametrize(
    "steps",
    [
        [FILL, LOG, IDS],
        [FILL | {"columns": {"x1": 0.0, "x2": -0.0, "x3": 5}}, LOG, IDS | {"unknown": "last"}],
        [LOG, IDS | {"reserved": ["a"]}, {"type": "select", "drop": "x2"}],
    ],
    ids=["one run", "each its own way", "a step that takes no stacks"],
)
def test_requests_get_what_training_read(job, steps, monkeypatch):
    transform, trained = served(job, *steps)
    table, wanted = pa.table(COLUMNS), trained.to_pylist()
    rows = table.to_pylist()
    assert repr(list(map(transform, rows))) == repr(wanted)
    assert repr(transform(rows * 9)) == repr(wanted * 9)
    assert repr(transform(table[1:]).to_pylist()) == repr(wanted[1:])
    many = [n % 4 for n in range(MOST_ROWS + 1)]
    assert transform(table.take(many)).equals(trained.take(many))
    unlabelled = [dict(reversed(row.items())) for row in table.drop_columns("label").to_pylist()]
    assert repr(transform(unlabelled)) == repr(trained.drop_columns("label").to_pylist())
    queries = []
    monkeypatch.setattr(
        expressions, "project", lambda *given: queries.append(1) or prepared.project(*given)
    )
    assert transform(rows[0]) == wanted[0] and len(queries) == 1


def test_a_bad_value_in_a_stack_is_named_and_leaves_no_trace(job):
    whole = {"type": "derive", "columns": {"x*": "least(_, 9)::int"}}
    transform, trained = served(job, FILL, whole, IDS | {"unknown": "error"})
    row = pa.table(COLUMNS).to_pylist()[0]
    for change, message in [
        ({"x2": -1e30}, "step 'derive' cannot evaluate its expression on x1, x2, x3"),
        ({"x3": True}, "x3.*takes float64"),
        ({"c2": "new"}, "c2.*'new' is not in the vocabulary"),
    ]:
        with pytest.raises(DataError, match=message):
            transform([row, row | change])
        assert transform(row) == trained.to_pylist()[0]
