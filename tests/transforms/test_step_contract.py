"""Every step's declarations, held against what it does to random tables.

Each case runs on one table and on variants of it, all in one job. A row's `row` never changes, so
its results can be found again.
"""

import io
import random
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import recordmill
from recordmill.cli.samples.clips import tone
from recordmill.engine.compute.batch import anonymous
from recordmill.engine.logical.bound_step import ColumnRef
from recordmill.pipelines.config.loading import load_config
from recordmill.pipelines.job_plan import plan_job
from recordmill.schema import describe_schema
from recordmill.transforms.registry import STEPS
from tests.support.models import BERT, SMOL
from tests.support.own_models import CLASSIFIER, EMBEDDER
from tests.support.workbench import manifest, shard_tables

ROWS = 24
WORDS = "one two three four five six seven".split()
PROBE = "tests.support.probes:Ids"


def _picture(rng):
    saved = io.BytesIO()
    PIL.Image.new("RGB", (rng.randint(2, 9), rng.randint(2, 9)), rng.randrange(1 << 24)).save(
        saved, "png"
    )
    return saved.getvalue()


def _text(rng):
    return " ".join(rng.choices(WORDS[:3], k=rng.randint(2, 4)))


VALUES = {
    "k": lambda rng: rng.randrange(4),
    "t": lambda rng: rng.randrange(12),
    "x": lambda rng: rng.randrange(100),
    "y": lambda rng: rng.choice([None, 0.0, 1.0, 2.5]),
    "word": lambda rng: rng.choice(WORDS),
    "text": _text,
    "lines": lambda rng: f"{_text(rng)} and so on.\n" * rng.randint(4, 7) + "a menu",
    "url": lambda rng: f"https://www.{rng.choice(WORDS)}.example/",
    "host": lambda rng: f"{rng.choice(WORDS[:3])}.example",
    "page": lambda rng: f"<p>{_text(rng)}\n{rng.choice(WORDS)}@example.org</p>",
    "input_ids": lambda rng: rng.choices(range(1, 50), k=rng.randrange(5)),
    "meta": lambda rng: {"a": rng.randrange(9), "b": rng.choice(WORDS)},
    "content": _picture,
    "clip": lambda rng: tone(rng.randrange(100, 900), rng.randint(1, 9) / 1000, 8000, 1),
    "embedding": lambda rng: [rng.random(), rng.random() - 0.5, rng.random() - 0.5],
    "file": lambda rng: rng.choice(WORDS),
    "messages": lambda rng: [{"role": r, "content": _text(rng)} for r in ("user", "assistant")],
}


def case(kind, columns="", second=None, as_option=None, **options):
    """`second` has the columns of a second input, which `as_option` or else `input` names."""
    words = [f"{key}={value}" for key, value in options.items() if isinstance(value, str | bool)]
    own = ["k", "t", "x", *columns.split()], second and second.split()
    return pytest.param(
        {"type": kind, **options}, *own, as_option, id=" ".join([kind, *words])[:50]
    )


def with_columns(param, columns):
    """For the steps that have an option `columns` of their own."""
    param.values[0]["columns"] = columns
    return param


def fitted(kind, column, **options):
    return with_columns(case(kind, "word y", "k x word y", "fit_on", **options), column)


PREFERENCE = {"tokenizer": SMOL, "prompt": "lines", "chosen": "text", "rejected": "lines"}
CASES = [
    case("assign_shards", num_shards=2, shuffle=True),
    case("assign_shards", num_shards=2, by="key", key="k"),
    case("audio", "clip", column="clip", sample_rate=4000),
    case("block_urls", "url", "host", "against"),
    case("deduplicate_lines", "page", text="page"),
    case("extract_html", "page", column="page"),
    case("language", "lines", text="lines", min_score=0.05),
    case("redact", "page", text="page"),
    case(
        "text_quality",
        "lines word",
        text="lines",
        language="word",
        set={"min_words": 30},
        rules="gopher",
    ),
    case("chunk", "lines", text="lines", tokenizer=BERT, length=30, overlap=4),
    case("classify", "text", model=CLASSIFIER, label="fair"),
    case("deduplicate_semantic", "embedding"),
    case("embed", "text", model=EMBEDDER),
    case("python", function="tests.support.own_models:Doubler", adds={"twice": "int64"}),
    case("top", by="x", fraction=0.5),
    case("top", by="x", count=2, key="k"),
    case("assign_shards", num_shards=2, keep_together="k", shuffle=True),
    case("auto_shard", num_workers=2, index=1, policy="data"),
    fitted("bucketize", "x", num_buckets=3),
    with_columns(case("bucketize", edges=[30, 60]), "x"),
    with_columns(case("cast", "meta"), {"x": "string", "meta.a": "float32"}),
    case("check", min_rows=1),
    with_columns(case("check"), {"x": {"min": 0}}),
    case("concat", "word", "k t x word"),
    case("decontaminate", "text", "text", "against", ngram=4, short_items="skip"),
    case("deduplicate", key="k"),
    case("deduplicate_near", "text", ngram=2),
    with_columns(case("derive", "word"), {"x": "x + t", "size": "len(word)"}),
    with_columns(case("explode", "input_ids", position="at"), "input_ids"),
    with_columns(case("fill_null", "y"), {"y": 7}),
    case("filter", where="x > 40"),
    case("flatten", "meta"),
    with_columns(case("group_by", "word", key="k"), {"x": "sum(t)", "words": "list(word)"}),
    with_columns(case("hash", "word", buckets=5), ["word", "x"]),
    with_columns(case("history", "word", key="k", time="t"), {"n": "sum(x)", "seen": "list(word)"}),
    with_columns(case("history", "", "k t y", "from", key="k", time="t"), {"n": "count(y)"}),
    case("image", "content", resize=4),
    fitted("impute", "y", method="median", indicator=True),
    fitted("impute", ["y", "word"], method="most_frequent"),
    case("join", second="word", how="cross"),
    case("join", second="x word", key="x", how="outer", keep="first"),
    case("join", second="k t word", key="k", time="t", match="nearest", keep="last", prefix="r_"),
    case("join", second="k word", key="k", keep="all", prefix="r_"),
    case("join", second="x word", key="x", how="left", keep="last", prefix="r_", matched="found"),
    case("join", second="t", key="t", how="semi"),
    case("join", second="k t word", key="k", time="t", match="after", keep="first", prefix="r_"),
    case("k_core", min_rows={"k": 4, "t": 2}),
    case("limit", rows=9),
    case("load_files", "file", path_column="file", root="files"),
    case("mix", second="k t x", weights={"first": 1, "second": 2}, source_column="origin"),
    case("negatives", second="x", as_option="from", column="x", count=2),
    case("negatives", column="x", exclude_seen_by="k"),
    case("negatives", "", "k t x", "from", column="x", same="k", time="t", log_probability="log"),
    case("pack", "input_ids", length=4, add="position_ids"),
    case("python", function="tests.support.probes:doubled_evens"),
    case("python", function="tests.support.probes:with_group_size", key="k"),
    with_columns(case("resample", key="k", time="t", every=2, fill="previous"), {"n": "last(x)"}),
    case("row_number", column="number"),
    case("sample", fraction=0.5),
    case("sample", fraction=0.5, where="x > 50", weight="weight"),
    case("sample", fraction=0.7, key="t"),
    fitted("scale", ["x", "y"]),
    fitted("scale", "x", key="k"),
    with_columns(case("select", "meta word"), ["row", "id_in", {"z": "x"}, "meta.b", "k"]),
    with_columns(case("sequences", "word", key="k", order_by="t", length=2, horizon=2), "word"),
    case("sessionize", key="k", time="t", gap=1),
    case("shard_hint"),
    case("shard_hint", num_workers=2, index=0),
    case("sort", by="x desc"),
    case("split", fractions={"train": 0.6, "eval": 0.4}, allow_empty=True),
    case("split", fractions={"train": 0.6, "eval": 0.4}, key="t", allow_empty=True),
    case("split", fractions={"train": 0.6, "eval": 0.4}, stratify="k"),
    case("split", fractions={"train": 0.6, "eval": 0.4}, key="t", stratify="k"),
    case("split", folds=3, fold=1, allow_empty=True),
    case("split", time="t", at={"eval": 9}, embargo=1, allow_empty=True),
    case("split", last={"eval": 1}, key="k", order_by="t", rest="train"),
    case("split", where={"train": "x > 30", "eval": "otherwise"}, allow_empty=True),
    case("sql", key="k", query="select k, row, sum(x) over (partition by k) as s from input"),
    case("sql", second="t word", query="select row, max(word) as w from input, input_2 group by 1"),
    fitted("target_encode", "word", target="x"),
    case("text_quality", "lines", text="lines", rules="c4"),
    case("tokenize", "text", tokenizer=BERT, text="text"),
    case("tokenize_chat", "messages", tokenizer=SMOL),
    case("tokenize_chat", "messages", tokenizer=SMOL, per_turn=True),
    case("tokenize_preference", "text lines", **PREFERENCE),
    case("normalize_chat", "messages"),
    fitted("vocabulary", "word", shared={"numbers": ["k", "x"]}),
    with_columns(case("window", key="k", order_by="t"), {"a": "lag(x)", "b": "median(x)"}),
    case("window", key="k", order_by="t desc", qualify="row_number() < 3"),
    case("zip", second="word"),
]


def test_every_step_has_a_case():
    assert {param.values[0]["type"] for param in CASES} == STEPS.keys()


class Experiment:
    """One step, with variants of its inputs."""

    def __init__(self, folder, step, names, as_option, rng):
        self.folder, self.step, self.as_option, self.rng = Path(folder), step, as_option, rng
        self.tables = [
            self._table(number, columns) for number, columns in enumerate(names) if columns
        ]
        self.steps = []
        self.add("plain")
        plan = plan_job(load_config({"steps": self.steps})).logical
        # `auto_shard` has become the step that it stands for.
        self.node = next(node for node in plan.steps if node.name.startswith("plain_step"))

    def _table(self, number, names):
        table = {name: [VALUES[name](self.rng) for _ in range(ROWS)] for name in names}
        has_rows = number == 0 or self.step["type"] in ("concat", "mix")
        return table | (
            {"row": list(range(number * ROWS, (number + 1) * ROWS))} if has_rows else {}
        )

    def changed(self, number, names, rows=range(ROWS)):
        tables = [{name: list(values) for name, values in table.items()} for table in self.tables]
        for name in names:
            for row in rows:
                tables[number][name][row] = VALUES[name](self.rng)
        return tables

    def add(self, name, tables=None, renumber=False, only=None):
        inputs = []
        for number, table in enumerate(tables or self.tables):
            inputs.append(f"{name}_{number}")
            path = self.folder / f"{inputs[-1]}.parquet"
            types = {"y": pa.float64(), "input_ids": pa.list_(pa.int32())}
            pq.write_table(pa.table({n: pa.array(v, types.get(n)) for n, v in table.items()}), path)
            self.steps.append({"type": "read_parquet", "path": path})
            if "row" in table:
                self.steps.append({"type": PROBE, "into": "id_in", "renumber": renumber})
            self.steps[-1]["name"] = inputs[-1]
        step = self.step | {
            "name": f"{name}_step",
            "input": inputs[:1] if self.as_option else inputs,
        }
        step |= {self.as_option: inputs[1]} if self.as_option else {}
        if "weights" in step:
            step |= {"weights": dict(zip(inputs, step["weights"].values(), strict=True))}
        output = step["name"] + (".train" if step["type"] == "split" else "")
        self.steps += [step, {"type": PROBE, "input": output, "into": "id_out"}]
        self.steps += [{"type": "select", "columns": only}] if only else []
        self.steps.append(
            {"type": "write_parquet", "path": self.folder / name, "allow_empty": True}
        )

    def result(self, name):
        table = pa.concat_tables(shard_tables(self.folder / name))
        rows = table.to_pylist()
        for row in (row for row in rows if "origin" in row):
            row["origin"] = row["origin"].removeprefix(name)
        return rows


@pytest.mark.slow
@pytest.mark.parametrize(("step", "first", "second", "as_option"), CASES)
@settings(max_examples=2)
@given(seed=st.integers(0, 1 << 32))
def test_a_step_does_what_it_declares(job, generated_models, step, first, second, as_option, seed):
    for word in WORDS:
        (job.folder / "files").mkdir(exist_ok=True)
        (job.folder / "files" / word).write_text(word.upper())
    with tempfile.TemporaryDirectory() as folder:
        trial = Experiment(folder, step, (first, second), as_option, random.Random(seed))
        node, tables = trial.node, trial.tables
        kind, lists_inputs = type(node.spec), node.rows.other_inputs != "consulted"
        assert kind.takes_inputs in ("any", "several" if lists_inputs else "one")
        refs = [
            ColumnRef(n, name) for n, table in enumerate(tables) for name in table if name != "row"
        ]
        for ref in refs:
            trial.add(f"{ref.name}_of_{ref.input}", trial.changed(ref.input, [ref.name]))
        watched = trial.rng.sample(range(ROWS), 3) if node.rows.depends_on != "all" else []
        for row in watched:
            trial.add(f"beside_{row}", _with_others_changed(trial, row))
        trial.add("renumbered", renumber=True)
        schema = next(iter(node.schemas.values()))
        last = [name for name in schema.names if name not in ("row", "id_in")][-1]
        trial.add("pruned", only=[{last: last}])
        recordmill.run({"steps": trial.steps}, workers=1)

        plain = trial.result("plain")
        written = manifest(trial.folder / "plain")["schema"]
        assert plain and written == describe_schema(schema) | {"id_out": "uint64"}
        _check_ids_and_count(trial, plain)
        for ref in refs:
            _check_columns(node, ref, plain, trial.result(f"{ref.name}_of_{ref.input}"))
        for row in watched:
            assert _results_of(trial, row, trial.result(f"beside_{row}")) == _results_of(
                trial, row, plain
            )
        if not node.rows.is_random:
            assert _values(trial.result("renumbered")) == _values(plain)
        assert Counter(repr(row[last]) for row in trial.result("pruned")) == Counter(
            repr(row[last]) for row in plain
        )
        if node.bound.serving and len(tables) == 1:
            _check_serving(trial, plain)


def _values(rows):
    return [{name: row[name] for name in row if not name.startswith("id_")} for row in rows]


def _check_ids_and_count(trial, plain):
    rows, bound = trial.node.rows, trial.node.bound
    if rows.ids != "new" or trial.step["type"] != "python":
        # Also the other way round: steps below are refused for ids that are wrongly called lost.
        assert all(row["id_out"] == row.get("id_in") for row in plain) == (rows.ids == "kept")
    assert len({row["id_out"] for row in plain}) == len(plain)
    if rows.ids == "by key":
        ids = {(row["k"], row.get(rows.time)): row["id_out"] for row in plain}
        for row in trial.result("k_of_0"):
            assert ids.get((row["k"], row.get(rows.time)), row["id_out"]) == row["id_out"]
    if "row" not in plain[0]:
        assert rows.count == "any"
        return
    given = {
        row: {name: values[number] for name, values in table.items()}
        for table in trial.tables
        for number, row in enumerate(table.get("row", ()))
    }
    counts = Counter(row["row"] for row in plain)
    assert rows.count == "any" or max(counts.values()) == 1
    assert rows.count != "same" or counts.keys() == given.keys()
    # An outer join also has rows of its right input alone.
    for row in (row for row in _values(plain) if row["row"] is not None):
        passed_on = row.keys() - bound.columns.keys()
        assert {name: row[name] for name in passed_on}.items() <= given[row["row"]].items()


def _check_columns(node, changed, plain, variant):
    """One input column has other values. Only what is declared to come from it may differ."""
    bound, is_read = node.bound, changed.name in node.bound.reads_of(changed.input)
    is_passed_on = changed.input == 0 or node.rows.other_inputs == "merged"

    def may_differ(name):
        if name not in bound.columns:
            return is_passed_on and name == changed.name
        column = bound.columns[name]
        # What a join compares decides whose values it copies.
        is_chosen_by_it = is_read and column.kind == "copied" and column.sources[0].input > 0
        return changed in column.sources or column.kind == "opaque" or is_chosen_by_it

    key = "row" if node.rows.ids == "new" and "row" in plain[0] else "id_out"
    before, after = ({row[key]: row for row in rows} for rows in (plain, variant))
    assert is_read or before.keys() == after.keys(), changed
    for id in before.keys() & after.keys():
        (old,), (new,) = _values([before[id]]), _values([after[id]])
        assert not [name for name in old if old[name] != new[name] and not may_differ(name)], (
            changed
        )


def _with_others_changed(trial, row):
    """Every row that the step says cannot matter to `row` has other values."""
    facts, table = trial.node.rows, trial.tables[0]
    names = [name for name in table if name != "row"]
    if facts.depends_on == "row":
        return trial.changed(0, names, set(range(ROWS)) - {row})
    keys = [[table[name][number] for name in facts.key] for number in range(ROWS)]
    times = table[facts.time] if facts.time else range(ROWS)
    others = [
        number
        for number in range(ROWS)
        if keys[number] != keys[row]
        or (facts.depends_on == "earlier rows" and number != row and times[number] >= times[row])
    ]
    return trial.changed(0, [n for n in names if n not in (*facts.key, facts.time)], others)


def _results_of(trial, row, result):
    name = "k" if trial.node.rows.ids == "by key" else "row"
    by_value = defaultdict(list)
    for made in result:
        by_value[made[name]].append(made)
    own = by_value[trial.tables[0][name][row]]
    return _values(own) if trial.node.rows.ids == "new" else own


def _check_serving(trial, plain):
    class Context(recordmill.Context):
        label = "served"

        def count(self, kind, rows):
            pass

    given = pq.read_table(trial.folder / "plain_0.parquet").to_batches()[0]
    given = given.append_column("id_in", pa.nulls(ROWS, pa.uint64()))
    served = trial.node.bound.serving.load()(anonymous(given), Context())
    assert _values(served.data.to_pylist()) == _values(plain)
