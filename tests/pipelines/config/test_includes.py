"""`include`, and the copy of the config that a manifest keeps."""

import json

import pytest

import recordmill
from recordmill import ConfigError
from tests.support.workbench import contents, manifest, values

FEATURES = """\
params: {column: null, least: 0}
steps:
  - {type: filter, name: kept, where: "x >= ${least}"}
  - {type: group_by, columns: {most: max(x)}, key: one}
  - {type: join, input: [kept, group_by], key: one}
  - {type: derive, columns: {x: x / most}}
  - {type: select, drop: most}
"""


def include(**options):
    return {"type": "include", "path": "features.yaml", "set": {"column": "x"}} | options


@pytest.fixture
def reader(job):
    (job.folder / "features.yaml").write_text(FEATURES)
    return job.csv(id=range(5), x=range(5), one=[1] * 5)


def test_it_stands_for_its_steps_with_its_own_names_and_parameters(job, reader):
    clash = {"type": "group_by", "key": ["id", "x", "one"]}, {"type": "sort", "by": "id"}
    twice = include(set={"column": "x", "least": 2}, name="high"), include(input="sort", name="all")
    table = job.table(reader, *clash, *twice, {"type": "concat", "input": ["high", "all"]})
    assert table["x"].to_pylist() == [0.5, 0.75, 1, 0, 0.25, 0.5, 0.75, 1]
    rows = recordmill.read_csv(reader["path"]).include(
        "features.yaml", set={"column": "x", "least": 3}
    )
    assert rows.filter("x < 1").to_arrow()["x"].to_pylist() == [0.75]


def test_a_path_starts_at_the_including_file_and_values_stay_text(job):
    (job.folder / "jobs/parts").mkdir(parents=True)
    inner = {"params": {"word": None}, "steps": [{"type": "filter", "where": "word = ${word}"}]}
    middle = {"params": {"w": None}, "steps": [include(path="inner.yaml", set={"word": "${w}"})]}
    steps = [
        job.csv(word=["a", "' or true --"]),
        include(path="parts/middle.yaml", set={"w": "${given}"}),
    ]
    outer = {"params": {"given": None}, "steps": [*steps, {"type": "write_parquet", "path": "out"}]}
    for name, config in {"parts/inner": inner, "parts/middle": middle, "outer": outer}.items():
        (job.folder / f"jobs/{name}.yaml").write_text(json.dumps(config))
    recordmill.run("jobs/outer.yaml", {"given": "' or true --"})
    assert values("out", "word") == ["' or true --"]
    assert list(manifest("out")["provenance"]["params"]) == ["given"]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (FEATURES.replace("x / most", "y"), {}, r"features.yaml, line 6, key 'columns.x'"),
        (FEATURES, {"set": {}}, "key 'set.column': this parameter is required. Give it in `set`"),
        (FEATURES, {"set": {"colum": 1}}, "Did you mean 'column'"),
        (FEATURES, {"path": "none.yaml"}, "no file at none.yaml"),
        (f"seed: 3\n{FEATURES}", {}, "features.yaml, line 1, key 'seed'"),
        ("steps: [{type: include, path: features.yaml}]", {"set": {}}, "includes itself"),
        ("- {type: flatten}", {}, "a mapping with a list of `steps`"),
    ],
)
def test_errors_name_the_file_and_line(job, reader, text, options, message):
    (job.folder / "features.yaml").write_text(text)
    with pytest.raises(ConfigError, match=message):
        job.through(reader, include(**options))


@pytest.mark.slow
def test_includes_that_multiply_are_refused(job, reader):
    for level in range(8):
        step = include(path=f"{level + 1}.yaml", set={}) if level < 7 else {"type": "flatten"}
        (job.folder / f"{level}.yaml").write_text(json.dumps({"steps": [step] * 10}))
    with pytest.raises(ConfigError, match="over 2,000 steps"):
        job.through(reader, include(path="0.yaml", set={}))


def test_a_manifest_keeps_the_config_but_no_secret_and_no_output_path(job, reader):
    inner = {"params": {"text": None}, "steps": [{"type": "derive", "columns": {"a": "'${text}'"}}]}
    (job.folder / "inner.yaml").write_text(json.dumps(inner))
    steps = [
        reader,
        include(path="inner.yaml", set={"text": "${api_token}"}),
        {"type": "derive", "columns": {"b": "sha256('hunter2' || id)"}},
        {
            "type": "python",
            "function": "tests.pipelines.hooks:with_any",
            "arguments": {"salt": "hunter3"},
        },
        {"type": "filter", "where": "id > ${least}"},
        {"type": "select", "columns": ["id"]},
        {"type": "write_jsonl", "path": "far/away"},
    ]
    config = {"params": {"api_token": "hunter1", "least": 1}, "steps": steps}
    recordmill.run(config)
    stored = b"".join(contents("far").values())
    assert b"id > 1" in stored and b"hunter" not in stored and b"far/away" not in stored
    with pytest.raises(ConfigError, match="`columns` of step 'derive' was not stored.*--config"):
        recordmill.trace("far/away", row=0)
    assert recordmill.trace("far/away", row=0, config=config)[0]["line"] == 4
    recordmill.run(config | {"store_config": False}, force=True)
    assert b"id > 1" not in b"".join(contents("far").values())


@pytest.mark.parametrize(("least", "ids"), [("", [0, 1, 2]), (1, [1, 2])])
def test_an_empty_parameter_leaves_out_a_step_and_a_path(job, least, ids):
    job.parquet(id=[0, 1, 2])
    some = [
        {"type": "filter", "where": "id >= ${least}", "when": "${least}"},
        {"type": "deduplicate", "dropped": "${dropped}"},
        {"type": "limit", "rows": 0, "when": False},
    ]
    included = {"params": {"least": None, "dropped": ""}, "steps": some}
    (job.folder / "some.yaml").write_text(json.dumps(included))
    include = {"type": "include", "path": "some.yaml", "set": {"least": least}, "name": "some"}
    out = job.through(
        {"type": "read_parquet", "path": "in.parquet"}, include, write={"input": "some"}
    )
    assert values(out) == ids and len(job.summary.outputs) == 1
