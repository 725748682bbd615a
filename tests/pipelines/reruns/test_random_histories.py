"""Runs, edits, flags, trials and kills in any order lose no row, and give none twice."""

import contextlib
import itertools
import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

import recordmill
from recordmill import DataError, OutputConflictError
from tests.pipelines.reruns import model
from tests.pipelines.reruns.kills import killed_at

BY_DAY = {"partition_by": "day"}
KINDS = {
    "plain": (model.whole, "jsonl", {}),
    "partitioned": (model.partitions, "jsonl", BY_DAY),
    "incremental": (model.incremental, "jsonl", {}),
    "incremental partitions": (model.incremental, "jsonl", BY_DAY),
    "delta append": (model.appended, "delta", {"mode": "append"}),
    "delta overwrite": (model.overwritten, "delta", {"mode": "overwrite"}),
    "delta partitions": (
        model.table_partitions,
        "delta",
        BY_DAY | {"mode": "overwrite_partitions"},
    ),
    "iceberg append": (model.appended, "iceberg", {"mode": "append"}),
    "iceberg partitions": (
        model.table_partitions,
        "iceberg",
        BY_DAY | {"mode": "overwrite_partitions"},
    ),
}
CONTENT = st.lists(st.tuples(st.integers(1, 4), st.sampled_from("ab")), min_size=1, max_size=3)
NUMBER = st.integers(0, 9)
RARELY = st.sampled_from([False, False, False, True])
EXAMPLES = int(os.environ.get("HISTORIES", 12))


class History(RuleBasedStateMachine):
    def __init__(self, kind):
        super().__init__()
        self.next_states, self.format, self.options = KINDS[kind]
        self.is_incremental = kind.startswith("incremental")
        self.root = Path(tempfile.mkdtemp())
        self.out = self.root / "out"
        self.out.mkdir()
        (self.root / "in").mkdir()
        self.numbers, self.files, self.excluded = itertools.count(1), {}, "none"
        self.state, self.holds_trial = model.State(), False

    def teardown(self):
        shutil.rmtree(self.root)

    def save(self, name, content):
        version = next(self.numbers)
        rows = [model.Row(id or next(self.numbers), *row, name, version) for id, *row in content]
        path = self.root / "in" / name
        path.write_text("id,day,tag\n" + "".join(f"{r.id},{r.day},{r.tag}\n" for r in rows))
        os.utime(path, (version, version))
        self.files[name] = rows

    def pick(self, number):
        return sorted(self.files)[number % len(self.files)]

    @initialize(content=CONTENT, outputs=st.sampled_from(["a", "ab"]))
    def begin(self, content, outputs):
        self.outputs = [self.out / name for name in outputs]
        self.add_a_file(content)

    @rule(content=CONTENT)
    def add_a_file(self, content):
        self.save(f"{next(self.numbers)}.csv", [(None, *row) for row in content])

    @rule(number=NUMBER, content=st.none() | CONTENT)
    def change_or_touch_a_file(self, number, content):
        name = self.pick(number)
        same = [row[:3] for row in self.files[name]]
        self.save(name, [(None, *row) for row in content] if content else same)

    @precondition(lambda self: len(self.files) > 1)
    @rule(number=NUMBER)
    def delete_a_file(self, number):
        name = self.pick(number)
        (self.root / "in" / name).unlink()
        del self.files[name]

    @rule(excluded=st.sampled_from(["none", "a", "b"]))
    def edit_the_filter(self, excluded):
        self.excluded = excluded

    def config(self, path):
        place = "path" if self.format == "jsonl" else "table"
        write = {"type": f"write_{self.format}", "allow_empty": True} | self.options
        steps = [
            {"type": "read_csv", "path": str(self.root / path)},
            {"type": "filter", "where": f"tag != '{self.excluded}'"},
            *(write | {place: str(output)} for output in self.outputs),
        ]
        file = self.root / "job.yaml"
        file.write_text(json.dumps({"incremental": self.is_incremental, "steps": steps}))
        return file

    def ids_in(self, output):
        """None for a trial's."""
        if self.format == "jsonl":
            if not (file := output / "_manifest.json").exists():
                return []
            manifest = json.loads(file.read_text())
            if (manifest.get("provenance") or manifest["writes"][0]["provenance"])["trial"]:
                assert not (output / "_SUCCESS").exists()
                return None
            shards = [(output / shard["path"]).read_text() for shard in manifest["shards"]]
            return sorted(json.loads(line)["id"] for text in shards for line in text.splitlines())
        try:
            table = recordmill.open_dataset(output, format=self.format).to_arrow()
        except DataError as error:
            assert "there is no" in str(error)
            return []
        return sorted(table["id"].to_pylist())

    def attempt(self, config, **flags):
        try:
            recordmill.run(config, workers=1, **flags)
        except (OutputConflictError, DataError):
            return False
        return True

    @rule(overwrite=st.booleans(), discard=RARELY)
    def try_a_few_rows(self, overwrite, discard):
        names = self.outputs if discard else []
        ran = self.attempt(self.config("in"), limit=1, overwrite=overwrite, discard=names)
        is_table, is_real = self.format != "jsonl", bool(self.state.rows)
        if not (is_table or (is_real and not discard)) and ran:
            self.state, self.holds_trial = model.State(), True
        assert ran or not is_table
        self.check()

    @rule(
        only=st.sampled_from([None, None, None, 0, 1]),
        flags=st.tuples(st.booleans(), RARELY, RARELY),
        kill=st.none() | st.integers(0, 14),
    )
    def run(self, only, flags, kill):
        names = sorted(self.files) if only is None else [self.pick(only)]
        path = "in" if only is None else f"in/{names[0]}"
        rows = [row for name in names for row in self.files[name]]
        versions = {row.file: row.version for row in rows}
        kept = frozenset(row for row in rows if row.tag != self.excluded)
        request = model.Request(versions, path, self.excluded, kept, *flags)
        allowed = self.next_states(self.state, request)
        config, before = self.config(path), self.ids_in(self.outputs[0])
        options = {"overwrite": request.overwrite, "discard": self.outputs * request.discard}
        with killed_at(kill, self.out) if kill is not None else contextlib.nullcontext() as died:
            ran = self.attempt(config, force=request.force, **options)
            after = self.ids_in(self.outputs[0])
        if not ran:
            assert model.STOP in allowed
            return self.check()
        # Of two that hold the same rows, the model cannot tell which it is.
        matching = [state for state in allowed if state and ids(state) == after]
        assert matching, (after, allowed)
        if died:
            assert all(self.ids_in(output) in (before, after) for output in self.outputs)
            if self.outputs[1:] or before == after:
                # Only an append cannot be forced twice.
                force = request.force and self.next_states is not model.appended
                assert self.attempt(config, force=force, **options)
            elif self.ids_in(self.outputs[0]) == before:
                return self.check()
        self.state, self.holds_trial = matching[0], False
        return self.check()

    run_again = run

    def check(self):
        for output in self.outputs:
            assert self.ids_in(output) == (None if self.holds_trial else ids(self.state))


def ids(state):
    return sorted(row.id for row in state.rows)


@pytest.mark.slow
@pytest.mark.timeout(60 * EXAMPLES)
@pytest.mark.parametrize("kind", KINDS)
def test_the_output_is_the_models(kind):
    limits = settings(max_examples=EXAMPLES, stateful_step_count=20)
    run_state_machine_as_test(lambda: History(kind), settings=limits)
