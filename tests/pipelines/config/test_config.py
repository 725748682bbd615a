import datetime

import pytest

import recordmill
from recordmill import ConfigError, DataError
from recordmill.pipelines.config.loading import load_config
from recordmill.pipelines.config.params import as_sql, resolve, substitute
from tests.support.workbench import contents, values

GOOD = """\
params:
  shards: 2
steps:
  - type: read_csv
    path: in.csv
    schema:
      id: int64
  - type: assign_shards
    num_shards: ${shards}
  - type: write_parquet
    path: out
"""


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("num_shards", "num_shard", 9, "key 'num_shard': unknown key. Did you mean 'num_shards'"),
        ("assign_shards", "assign_shard", 8, "Did you mean 'assign_shards'"),
        ("int64", "int65", 7, "unknown type 'int65'"),
        ("${shards}", "${shard}", 9, "no parameter 'shard'. Did you mean 'shards'"),
        ("${shards}", "many", 9, "valid integer"),
        ("shards: 2", "shards:", 2, "required. Give --set shards=VALUE"),
        ("    path: out", "    paht: out", 11, "Did you mean 'path'"),
        ("    path: out\n", "", 10, "key 'path': this key is required"),
        ("    path: out", "    path: out\n    input: reader", 12, "no step above gives 'reader'"),
        ("    path: out", "    path: out\n    path: o", 12, "given twice"),
        ("    path: out", "    path: out\n    input: read_csv", 8, "go nowhere"),
        ("    path: out", "\tpath: out", 11, "spaces, not tabs"),
        ("path: out", "path: !!python/object/apply:os.getcwd []", 11, "not supported"),
        ("steps:", "step:", 3, "Did you mean 'steps'"),
        ("- type: assign_shards", "- typ: assign_shards", 8, "Did you mean 'type'"),
        ("num_shards: ${shards}", "num_shards: 2\n    by: key\n    key: di", 11, "no column 'di'"),
    ],
)
def test_a_bad_config_gives_file_line_and_key_before_any_work(job, old, new, line, message):
    job.csv(id=[1])
    (job.folder / "job.yaml").write_text(GOOD.replace(old, new))
    with pytest.raises(ConfigError, match=message) as caught:
        recordmill.run("job.yaml")
    assert str(caught.value).startswith(f"job.yaml, line {line}")
    assert set(contents(job.folder)) == {"in.csv", "job.yaml"}


@pytest.mark.parametrize(
    "saved",
    [
        GOOD.replace("\n", "\r\n").encode("utf-8-sig"),
        GOOD.encode("utf-16"),
        f"---\n# a note\n{GOOD}\n...\n".encode(),
        GOOD.replace("shards: 2", "shards: '2'").encode(),
        GOOD.replace("path: out", "<<: {path: out}").encode(),
    ],
)
def test_configs_as_editors_save_them(job, saved):
    (job.folder / "job.yaml").write_bytes(saved)
    _, assign, write = load_config("job.yaml").nodes
    assert (assign.spec.num_shards, write.spec.path) == (2, str(job.folder / "out"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("#" * (2 << 20), "BYTES"),
        ("steps: " + "[" * 100_000, "DEPTH"),
        ("steps: &a [*a]", "DEPTH"),
        (
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)),
            "VALUES",
        ),
    ],
    ids=["large", "deep", "loop", "aliases"],
)
def test_limits(job, text, limit):
    (job.folder / "job.yaml").write_text(text)
    with pytest.raises(ConfigError, match=f"RECORDMILL_MAX_CONFIG_{limit}"):
        load_config("job.yaml")


@pytest.mark.slow
def test_a_limit_can_be_raised(job, monkeypatch):
    monkeypatch.setenv("RECORDMILL_MAX_CONFIG_BYTES", str(2 << 20))
    (job.folder / "job.yaml").write_text(GOOD + "#" * (1 << 20))
    assert len(load_config("job.yaml").nodes) == 3


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("${day}", "2026-03-01"),
        ("${n}", 3),
        ("x/${day-1}/${day+1:%Y/%m/%d}", "x/2026-02-28/2026/03/02"),
        ("ds=${day-2..day}", ["ds=2026-02-27", "ds=2026-02-28", "ds=2026-03-01"]),
        ("${day-1..day:%m}/${day-1..day:%d}", ["02/28", "03/01"]),
        (["a", "${compact-1..compact}"], ["a", "20260228", "20260301"]),
        ("$${day} ${tricky}", "${day} a: b ${n}"),
    ],
)
def test_parameters(text, wanted):
    given = {"day": datetime.date(2026, 3, 1), "tricky": "a: b ${n}"}
    params = resolve({"day": None, "n": 3, "compact": 20260301, "tricky": None}, given)
    assert substitute(text, params, ()) == wanted


def test_a_default_can_be_yesterday():
    params = resolve({"day": "${today-1}"}, {})
    days = [datetime.date.fromisoformat(params[name]) for name in ("today", "day")]
    assert (days[0] - days[1]).days == 1


def test_a_missing_day_in_a_range_is_an_error(job):
    for day in (1, 2, 4):
        job.csv(f"logs/2026-01-0{day}/a.csv", id=[day])
    steps = [
        {"type": "read_csv", "path": "logs/${day-1..day}/*.csv"},
        {"type": "write_parquet", "path": "o"},
    ]
    recordmill.run({"params": {"day": "2026-01-02"}, "steps": steps})
    assert values("o") == [1, 2]
    with pytest.raises(DataError, match="2026-01-03.*no file matches"):
        recordmill.run({"params": {"day": "2026-01-04"}, "steps": steps})


@pytest.mark.parametrize("where", ["who = '${name}'", "who = ${name}"])
def test_a_parameter_stays_text_in_sql_and_paths(job, where):
    hostile = "x' or '1'='1"
    job.csv("data[1]/a.csv", id=[1, 2], who=[hostile, "other"])
    job.csv("data1/a.csv", id=[3], who=[hostile])
    steps = [
        {"type": "read_csv", "path": "${folder}/*.csv"},
        {"type": "filter", "where": where},
        {"type": "write_parquet", "path": "out"},
    ]
    recordmill.run({"params": {"name": hostile, "folder": "data[1]"}, "steps": steps})
    assert values("out") == [1]
    assert [as_sql(value, "x -") for value in ("-1", 2.5, "007")] == ["(-1)", "2.5", "'007'"]
