import contextlib
import json
import sqlite3
from pathlib import Path

import pytest

from recordmill.io_connectors import storage
from tests.docs.in_process import run

TRAIN = "user,day,text\n1,2026-01-01,a\n2,2026-01-03,b\n"


@pytest.fixture(autouse=True)
def files(job):
    Path("train.csv").write_text(TRAIN)
    Path("test.jsonl").write_text('{"day": "2026-01-02", "user": 2, "more": [1]}\n')
    Path("empty.csv").write_text("user,day,text\n")
    Path("unrelated.csv").write_text("x\n1\n")
    Path("lists.jsonl").write_text('{"user": [1], "day": true, "text": "a"}\n')
    Path("broken.parquet").write_bytes(b"PAR1 and no more")


def test_keys_and_times_are_judged_only_when_named():
    code, out, _ = run("audit", "train.csv", "test.jsonl")
    assert code == 0 and "compared without text, more" in out
    code, out, _ = run("audit", "train.csv", "test.jsonl", "--key=user", "--time=day", "--json")
    result = json.loads(out)
    assert code == 1 and [dataset["rows"] for dataset in result["datasets"]] == [2, 1]
    assert [(f["check"], f["rows"], f["examples"][0]["train_row"]) for f in result["findings"]] == [
        ("shared_keys", 1, 2),
        ("overlapping_times", 1, None),
    ]


@pytest.mark.parametrize("paths", [("train.csv", "empty.csv"), ("empty.csv", "train.csv")])
def test_an_empty_dataset_is_a_note(paths):
    code, out, _ = run("audit", *paths, "--key=user", "--time=day", "--text=text", "--label=user")
    assert code == 0 and "empty.csv: it has no rows" in out


@pytest.mark.parametrize(
    ("words", "exit_code", "message"),
    [
        ("test.jsonl --key usr", 2, "train.csv: --key: there is no column 'usr'. Did you mean"),
        ("test.jsonl --text text", 2, "test.jsonl: --text: there is no column 'text'"),
        ("test.jsonl --label y", 2, "--label: there is no column 'y'"),
        ("test.jsonl --text user", 2, "column 'user' is int64"),
        ("lists.jsonl --key user", 2, "int64 in train.csv and list<int64> in lists.jsonl"),
        ("lists.jsonl --time day", 2, "Name one of times or of numbers"),
        ("lists.jsonl --time text", 1, "train.csv, column 'text': --time needs numbers"),
        ("unrelated.csv", 2, "shares no column"),
        ("test.jsonl -O 3:a=b", 2, "from 1 to 2"),
        ("broken.parquet", 1, "broken.parquet"),
    ],
)
def test_bad_input_gets_one_message(words, exit_code, message):
    code, out, errors = run("audit", "train.csv", *words.split())
    assert (code, out, errors.count("\n")) == (exit_code, "", 1)
    assert message in errors and "--debug" not in errors


def test_two_tables_of_a_database():
    with contextlib.closing(sqlite3.connect("shop.db")) as database:
        database.executescript(
            "create table a (id integer); insert into a values (1), (2);"
            "create table b (id integer); insert into b values (2), (3), (4);"
        )
    tables = "--from", "sql", "-O", "1:table=a", "-O", "2:table=b"
    code, out, _ = run("audit", "shop.db", "shop.db", *tables, "--key", "id")
    assert code == 1 and "shop.db (b): 1 of 3 rows" in out


def test_a_dataset_in_an_object_store(s3):
    storage.write_bytes(f"{s3}/train.csv", TRAIN.encode())
    code, out, _ = run("audit", f"{s3}/train.csv", "test.jsonl", "--key", "user")
    assert code == 1 and "row 1 and training row 2: user = 2" in out
