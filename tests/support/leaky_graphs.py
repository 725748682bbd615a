"""Random configs of every step with splits anywhere, many of which leak, and events to run them on.

Each kind of column serves one promise, so that an experiment knows what to expect of it:

- `row` names the source row, and `at` the item of an exploded list.
- `x`, `word` and `z` are changed row by row, and fitted.
- `past_*` look back in time at `y` and `clicked`.
"""

import io
import math
import random
from pathlib import Path

import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq

from recordmill.cli.samples.clips import tone
from tests.support.models import BERT, SMOL
from tests.support.own_models import CLASSIFIER, EMBEDDER

DAYS, ROWS_PER_DAY, LABEL_WINDOW = 3, 40, 9
ROWS = DAYS * ROWS_PER_DAY
WORDS = "one two three four five six seven".split()
SHARES = {"train": 0.6, "eval": 0.4}


def events(rng):
    picture = io.BytesIO()
    PIL.Image.new("RGB", (3, 2)).save(picture, "png")
    return [
        {
            "row": row,
            "user": rng.randrange(12),
            "item": rng.randrange(15),
            "t": row,
            "x": rng.randrange(1, 9) * 1.0,
            "z": rng.randrange(1, 50) * 1.0,
            "y": rng.randrange(100),
            "word": rng.choice(WORDS),
            "city": rng.randrange(4),
            "tags": [1, 2, 3],
            "tokens": [row] * 5,
            "meta": {"a": 1},
            "text": " ".join(rng.choices(WORDS, k=4)),
            "messages": [{"role": r, "content": "one"} for r in ("user", "assistant")],
            "content": picture.getvalue(),
            "lines": "This is a line of a page, and so on.\n" * 6,
            "site": "https://www.one/" if row % 11 == 0 else "https://site.example/",
            "notes": f"Note {row % 55}\nfrom a@example.org",
            "file": "one",
            "clip": tone(440, 0.002, 8000, 1),
            "vector": [math.sin(row % 100), math.cos(row % 100)],
        }
        for row in range(ROWS)
    ]


def clicks(rng):
    clicked = (row for row in range(ROWS) if rng.random() < 0.5)
    return [{"row": row, "t": row + rng.randrange(LABEL_WINDOW)} for row in clicked]


def save(folder, rows, clicked, days=range(DAYS)):
    folder = Path(folder)
    for name in ("events", "files"):
        (folder / name).mkdir(parents=True)
    (folder / "files" / "one").write_text("one")
    for day in days:
        own = rows[day * ROWS_PER_DAY :][:ROWS_PER_DAY]
        pq.write_table(pa.Table.from_pylist(own), folder / "events" / f"day{day}.parquet")
    pq.write_table(pa.Table.from_pylist(clicked), folder / "clicks.parquet")
    pq.write_table(pa.table({"text": ["one two one two"]}), folder / "items.parquet")


SPLITS = [
    {"fractions": SHARES},
    {"fractions": SHARES},
    {"fractions": SHARES, "key": "user"},
    {"fractions": SHARES, "key": "user"},
    {"fractions": SHARES, "stratify": "city"},
    {"where": {"train": "t < 70", "eval": "otherwise"}},
    {"where": {"train": "t >= 50", "eval": "otherwise"}},
    {"where": {"train": "t % 3 < 2", "eval": "otherwise"}},
    {"time": "t", "at": {"eval": 70}},
    {"time": "t", "at": {"eval": 70}, "embargo": 2},
    {"folds": 3, "fold": 1},
    {"fractions": SHARES, "key": "user", "stratify": "city"},
    {"last": {"eval": 2}, "rest": "train", "key": "user", "order_by": "t"},
]
# Those that leave the promises' columns alone.
BYSTANDERS = [
    {"type": "assign_shards", "num_shards": 2},
    {"type": "assign_shards", "num_shards": 2, "keep_together": "user"},
    {"type": "auto_shard", "num_workers": 1, "index": 0, "policy": "data"},
    {"type": "audio", "column": "clip"},
    {"type": "block_urls", "column": "site", "against": "items"},
    {"type": "deduplicate_lines", "text": "notes", "max_repeats": 2},
    {"type": "extract_html", "column": "notes", "into": "extracted"},
    {"type": "language", "min_score": 0.1},
    {"type": "redact", "text": "notes"},
    {"type": "chunk", "text": "lines", "tokenizer": BERT, "length": 128},
    {"type": "classify", "model": CLASSIFIER, "label": 0, "concurrency": 1},
    {"type": "deduplicate_semantic", "column": "vector", "similarity": 1},
    {"type": "embed", "model": EMBEDDER, "dimensions": 2, "concurrency": 1},
    {"type": "top", "by": "item", "fraction": 0.9},
    {"type": "check", "min_rows": 0},
    {"type": "decontaminate", "against": "items", "ngram": 4, "min_words": 4},
    {"type": "deduplicate", "key": ["user", "item"]},
    {"type": "deduplicate_near", "ngram": 4},
    {"type": "filter", "where": "t % 7 > 0"},
    {"type": "flatten", "columns": "meta"},
    {"type": "image", "resize": 2},
    {"type": "k_core", "min_rows": {"item": 5}},
    {"type": "limit", "rows": 110},
    {"type": "load_files", "path_column": "file", "column": "loaded", "root": "files"},
    {"type": "python", "function": "tests.support.probes:unchanged"},
    {"type": "row_number", "column": "number"},
    {"type": "sample", "fraction": 0.8},
    {"type": "sample", "fraction": 0.8, "where": "city = 0", "weight": True},
    {"type": "select", "drop": "messages"},
    {"type": "shard_hint"},
    {"type": "sort", "by": "t"},
    {"type": "text_quality", "rules": "c4", "text": "lines"},
    {"type": "tokenize", "tokenizer": BERT, "text": "text"},
    {"type": "tokenize_chat", "tokenizer": SMOL},
    {"type": "normalize_chat"},
    {
        "type": "tokenize_preference",
        "tokenizer": SMOL,
        "prompt": "text",
        "chosen": "text",
        "rejected": "lines",
    },
]
CHANGES = [
    {"type": "derive", "columns": {"x": "x * 3 + 1"}},
    {"type": "cast", "columns": {"x": "float32"}},
    {"type": "fill_null", "columns": {"x": 0}},
    {"type": "hash", "columns": "word", "buckets": 50},
]
FITS = [
    {"type": "scale", "columns": "x"},
    {"type": "bucketize", "columns": "x", "num_buckets": 3},
    {"type": "vocabulary", "columns": "word"},
]
IMPUTED = ["mean", "median", "most_frequent"]
WINDOWS = [
    ("t", {"past_lag": "lag(y)", "past_median": "median(y) over (range 20 preceding)"}),
    ("t", {"past_sum": "sum(y)"}),
    ("t", {"next_y": "lead(y)"}),
    ("t", {"soon": "sum(y) over (range between 1 following and 6 following)"}),
    ("t desc", {"later_y": "lag(y)"}),
]


class Graph:
    """A chain with one split of interest, `parts`, and the side branches that its steps need."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.steps = [
            {"type": "read_parquet", "name": name, "path": path}
            for name, path in [
                ("items", "items.parquet"),
                ("clicks", "clicks.parquet"),
                ("events", "events"),
            ]
        ]
        self.split = rng.choice(SPLITS)
        self.latest, self.is_split, self.kinds = "events", False, set()
        moves = rng.sample(MOVES, rng.randint(1, 3)) + [Graph.bystander] * rng.randint(0, 2)
        moves.append(Graph.divide)
        rng.shuffle(moves)
        for move in moves:
            move(self)
        self.add({"type": "write_parquet", "path": "out", "allow_empty": True})
        read = {
            name for step in self.steps for name in [*step.get("input", ()), step.get("against")]
        }
        self.steps = [s for s in self.steps if "read" not in s["type"] or s["name"] in read]

    def add(self, step, *inputs, name=None):
        name = name or f"s{len(self.steps)}"
        self.steps.append(step | {"name": name, "input": list(inputs or [self.latest])})
        self.kinds.add(step["type"])
        return name

    def then(self, step, *inputs, **names):
        self.latest = self.add(step, *inputs, **names)

    def maybe_only(self):
        return {"only": "train"} if self.is_split and self.rng.random() < 0.3 else {}

    def some_rows(self):
        """To learn from."""
        choices = ["parts.train", "parts.eval"] if self.is_split else [self.latest]
        return self.rng.choice(["events", *choices, choices[0]])

    def divide(self):
        self.then({"type": "split", "allow_empty": True, **self.split}, name="parts")
        self.is_split = True

    def bystander(self):
        self.then(self.rng.choice(BYSTANDERS))

    def change(self):
        self.then(self.rng.choice(CHANGES) | self.maybe_only())

    def fit(self):
        rows = {"fit_on": self.some_rows()} if self.rng.random() < 0.6 else {}
        self.then(self.rng.choice(FITS) | rows | self.maybe_only())

    def change_and_fit(self):
        rows = self.rng.choice([self.some_rows(), self.latest.replace("parts", "parts.train")])
        self.then({"type": "derive", "columns": {"z": "z + 1000"}})
        self.then({"type": "scale", "columns": "z", "method": "min_max", "fit_on": rows})
        self.kinds.add("z is scaled")

    def target_encode(self):
        self.then({"type": "derive", "columns": {"encoded": "item + 0"}})
        self.then({"type": "target_encode", "columns": "encoded", "target": "y"})

    def impute(self):
        self.then({"type": "derive", "columns": {"gappy": "if(row % 4 = 0, null, y)"}})
        self.then({"type": "impute", "columns": "gappy", "method": self.rng.choice(IMPUTED)})

    def scale_by_key(self):
        self.then({"type": "derive", "columns": {"relative": "y + 0"}})
        self.then({"type": "scale", "columns": "relative", "key": self.some_key()})

    def some_key(self):
        return self.rng.choice(["user", "user", "item"])

    def history(self):
        step = {"type": "history", "key": self.some_key(), "time": "t"}
        step |= self.rng.choice([{}, {}, {"from": "events"}])
        self.then(step | {"columns": {"past_y": "sum(y)"}})

    def window(self):
        order, columns = self.rng.choice(WINDOWS)
        self.then({"type": "window", "key": self.some_key(), "order_by": order, "columns": columns})

    def sessionize(self):
        step = {"type": "sessionize", "key": self.some_key(), "time": "t", "gap": 9}
        self.then(step | {"into": "past_session"})

    def sequences(self):
        self.then({"type": "derive", "columns": {"ys": "y + 0"}})
        step = {"type": "sequences", "key": self.some_key(), "order_by": "t", "columns": "ys"}
        self.then(step | {"length": 2, "min_length": 0, "horizon": self.rng.choice([1, 2])})
        self.then({"type": "derive", "columns": {"past_ys": "ys"}})

    def resample(self):
        step = {"type": "resample", "key": "user", "time": "t", "every": 10, "fill": "previous"}
        periods = self.add(step | {"columns": {"past_total": "sum(y)"}}, "events")
        if self.rng.random() < 0.7:
            periods = self.add({"type": "derive", "columns": {"t": "t + 10"}}, periods)
        self.then({"type": "join", "key": "user", "how": "left", "time": "t"}, self.latest, periods)

    def sql(self):
        """Its rows' ids follow from their values, which the experiments change."""
        if self.is_split or not self.split.keys() & {"fractions", "folds"} or "key" in self.split:
            key = self.rng.choice([None, "user"])
            self.then({"type": "sql", "key": key, "query": "from input where t % 13 > 0"})

    def history_of_label(self):
        window = {"match": "after", "within": LABEL_WINDOW, "complete_until": 1000}
        label = {"type": "join", "key": "row", "how": "left", "time": "t", "matched": "clicked"}
        self.then(label | window, self.latest, "clicks")
        column = {"value": "sum(clicked::int)"} | self.rng.choice([{}, {}, {"delay": 1}])
        columns = {"past_clicks": column}
        self.kinds.add("a label is summed")
        self.then({"type": "history", "key": "user", "time": "t", "columns": columns})

    def join_in_time(self):
        earlier = self.add(
            {"type": "select", "columns": ["user", "t", {"past_last": "y"}]}, "events"
        )
        join = {"type": "join", "key": "user", "how": "left", "time": "t"}
        if self.rng.random() < 0.3:
            join |= {"match": "nearest", "inclusive": False, "within": 5, "prefix": "near_"}
        self.then(join, self.latest, earlier)

    def aggregate(self):
        key = self.rng.choice(["user", "item"])
        means = {"type": "group_by", "key": key, "columns": {"mean": "avg(y)"}}
        join = {"type": "join", "key": key, "how": "left"}
        if self.rng.random() < 0.2:
            means, join = means | {"key": None}, {"type": "join", "how": "cross"}
        self.then(join, self.latest, self.add(means, self.some_rows()))

    def negatives(self):
        draw = {"type": "negatives", "column": "item", "count": 3, "exclude_seen_by": "user"}
        draw |= self.rng.choice([{}, {}, {"same": "city", "time": "t", "log_probability": True}])
        if self.is_split and self.rng.random() < 0.5:
            # As a chain of its own for train has it.
            drawn = self.add(draw, f"{self.latest}.train")
            self.add({"type": "write_parquet", "path": "drawn", "allow_empty": True}, drawn)
        else:
            self.then(draw)

    def multiply(self):
        way = self.rng.choice(["explode", "explode", "concat", "mix"])
        if way == "explode":
            return self.then({"type": "explode", "columns": "tags", "position": "at"})
        copies = [self.add({"type": "derive", "columns": {"at": str(n)}}) for n in (0, 1)]
        weights = {"weights": dict.fromkeys(copies, 1)} if way == "mix" else {}
        return self.then({"type": way, **weights}, *copies)

    def zip(self):
        beside = self.add({"type": "select", "columns": [{"beside": "row"}]})
        self.then({"type": "zip"}, self.latest, beside)

    def pack(self):
        """A second dataset, with a split of its own if there is none above."""
        method = self.rng.choice(["concat", "best_fit"])
        packs = self.add({"type": "pack", "columns": "tokens", "length": 8, "method": method})
        if not self.is_split:
            packs = self.add({"type": "split", "fractions": SHARES, "allow_empty": True}, packs)
        self.add({"type": "write_parquet", "path": "packs", "allow_empty": True}, packs)


MOVES = [
    Graph.change,
    Graph.fit,
    Graph.change_and_fit,
    Graph.target_encode,
    Graph.impute,
    Graph.scale_by_key,
    Graph.history,
    Graph.window,
    Graph.sessionize,
    Graph.sequences,
    Graph.resample,
    Graph.sql,
    Graph.history_of_label,
    Graph.join_in_time,
    Graph.aggregate,
    Graph.negatives,
    Graph.multiply,
    Graph.zip,
    Graph.pack,
]
