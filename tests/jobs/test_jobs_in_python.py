"""Each ready-made job, made by method calls, gives its config's bytes, as does its `to_yaml`."""

import json
import shutil

import pytest

import recordmill as rm
from recordmill.cli.samples import files
from recordmill.cli.samples.by_job import SAMPLES
from recordmill.options import STEP_NAME, options_holding
from recordmill.pipelines.config.loading import ready_made, resolve_config
from recordmill.pipelines.config.step_graph import step_class, step_keys
from tests.support.workbench import contents


def by_method_calls(config):
    """As a person would write it: with values where the config has names."""
    values, jobs, latest = {}, [], None

    def value(reference):
        step, _, part = reference.partition(".")
        return values[step][part] if part else values[step]

    for step in config.steps:
        options = {key: one for key, one in step.options.items() if key not in ("type", "input")}
        kind = step.options["type"]
        named = options.keys() & options_holding(step_class(kind), STEP_NAME)
        options |= {key: value(options[key]) for key in named if options[key]}
        if kind.startswith("read_"):
            latest = values[step.name] = getattr(rm, kind)(**options)
            continue
        latest, *others = [value(name) for _, name in step_keys(step.options).inputs] or [latest]
        made = getattr(latest, kind)(*others, **options)
        if isinstance(made, rm.Job):
            jobs.append(made)
        else:
            latest = values[step.name] = made
    return sum(jobs[1:], jobs[0])


def written(run):
    """Less what manifests say of the config's file and spelling."""
    summary, found = run(), contents("out")
    shutil.rmtree("out")
    for name in [name for name in found if name.endswith("_manifest.json")]:
        manifest = json.loads(found[name])
        for holder in (manifest, *manifest.get("writes", ())):
            for made in filter(None, map(holder.get, ("provenance", "increment"))):
                made |= dict.fromkeys(("config", "params", "resolved"))
        found[name] = manifest
    return summary.rows_read, summary.outputs, found


@pytest.mark.slow
@pytest.mark.parametrize("name", ready_made())
def test_the_same_bytes(job, name):
    sample = SAMPLES[name]()
    files.write(job.folder, sample.files)
    params = sample.params | {"output": "out"}
    config = resolve_config(name, params)
    top = {"seed": config.seed, "incremental": config.incremental}
    in_python = by_method_calls(config)
    text = in_python.to_yaml(**top)
    (job.folder / "again.yaml").write_text(text)
    expected = written(lambda: rm.run(name, params))
    assert written(lambda: in_python.run(**top)) == expected
    assert written(lambda: rm.run("again.yaml")) == expected
    assert by_method_calls(resolve_config("again.yaml")).to_yaml(**top) == text
