"""Real training runs, on CPUs."""

import contextlib
import itertools
import json
import os
import pickle
import signal
import subprocess
import sys

import grain
import numpy as np
import pyarrow as pa
import pytest
import torch
from torch.utils.data import DataLoader

import recordmill
from recordmill.io_connectors import TFRecordSink
from recordmill.loaders.pytorch import TorchDataset, TorchMapDataset, TorchStream
from tests.support.cluster import ROOT, free_port, wait_for
from tests.support.helpers import write_table
from tests.support.text_judges import PACKAGES

pytestmark = pytest.mark.judged


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    x = np.random.default_rng(0).random(500, np.float32)
    table = pa.table({"id": range(500), "x": x, "y": 2 * x + 1})
    write_table(TFRecordSink(path=(folder := tmp_path_factory.mktemp("line"))), table, shards=3)
    return folder


@pytest.fixture(scope="module")
def wanted(path):
    stream = recordmill.open_dataset(path).stream(32, seed=1, epochs=3)
    return [batch["id"].tolist() for batch in stream]


@contextlib.contextmanager
def ranks(count, *words):
    shared = {
        "PYTHONPATH": f"{ROOT}:{PACKAGES}",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(free_port()),
        "GLOO_SOCKET_IFNAME": "lo",
        "WORLD_SIZE": str(count),
        "ACCELERATE_USE_CPU": "true",
        "OMP_NUM_THREADS": "1",
        "USE_TF": "0",
    }
    command = [sys.executable, "-P", ROOT / "tests/loaders/trainers.py", *map(str, words)]
    envs = (os.environ | shared | {"RANK": str(n), "LOCAL_RANK": str(n)} for n in range(count))
    processes = [subprocess.Popen(command, env=env, start_new_session=True) for env in envs]
    try:
        yield processes
    finally:
        for process in processes:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def run(count, *words):
    with ranks(count, *words) as processes:
        assert [process.wait(200) for process in processes] == [0] * count


def logged(folder, count):
    """Each entry's name, and its values over all ranks."""
    files = [folder / f"{rank}-of-{count}.jsonl" for rank in range(count)]
    logs = [map(json.loads, own.read_text().splitlines() if own.exists() else ()) for own in files]
    return [
        (own[0][0], np.hstack([values for _, values in own]).tolist())
        for own in zip(*logs, strict=False)
    ]


@pytest.mark.timeout(300)
def test_ddp_is_killed_on_two_processes_and_resumes_on_one(path, wanted, tmp_path):
    with ranks(2, "ddp", path, tmp_path, 24):
        wait_for(lambda: len(logged(tmp_path, 2)) == 24, 200)
    run(1, "ddp", path, tmp_path)
    *resumed, (_, model) = logged(tmp_path, 1)
    steps = list(enumerate(wanted, 1))
    assert logged(tmp_path, 2) == steps[:24] and resumed == steps[20:]
    (unbroken := tmp_path / "unbroken").mkdir()
    run(1, "ddp", path, unbroken)
    assert model == pytest.approx(logged(unbroken, 1)[-1][1], rel=1e-5)
    assert model[0] * 0.5 + model[1] == pytest.approx(2, abs=0.1)


@pytest.mark.timeout(300)
def test_accelerate_sees_every_row_and_sharding_twice_is_refused(path, wanted, tmp_path):
    run(2, "accelerate", path, tmp_path)
    assert logged(tmp_path, 2) == [
        *enumerate(wanted, 1),
        *[("refused", [True, True])] * 3,
    ]


@pytest.mark.timeout(300)
def test_the_trainer_resumes_on_another_number_of_processes(path, wanted, tmp_path):
    run(2, "trainer", path, tmp_path, 12)
    run(1, "trainer", path, tmp_path, 40)
    steps = list(enumerate(wanted, 1))
    assert logged(tmp_path, 2) == steps[:12] and logged(tmp_path, 1) == steps[10:40]


@pytest.fixture
def stateful(monkeypatch):
    # Last on the path, so that it brings no other version of ours with it.
    monkeypatch.setattr(sys, "path", [*sys.path, str(PACKAGES)])
    from torchdata.stateful_dataloader import StatefulDataLoader

    return lambda data, **options: StatefulDataLoader(data, batch_size=None, **options)


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(("workers", "start"), [(0, None), (2, "fork"), (2, "spawn")])
def test_a_stateful_loader_resumes_in_another_world(path, wanted, stateful, workers, start):
    def loader(**share):
        data = TorchStream(
            recordmill.open_dataset(path), global_batch_size=32, seed=1, epochs=3, **share
        )
        return stateful(data, num_workers=workers, multiprocessing_context=start)

    before = loader(rank=1, world_size=2)
    assert ids(itertools.islice(before, 17)) == [step[16:] for step in wanted[:17]]
    after = loader(rank=2, world_size=4)
    after.load_state_dict(pickle.loads(pickle.dumps(before.state_dict())))
    assert ids(after) == [step[16:24] for step in wanted[17:]]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("kind", [TorchStream, TorchDataset])
@pytest.mark.parametrize("stop", [5, None])
def test_a_loop_over_epochs_resumes(path, stateful, workers, kind, stop):
    def epoch(loader, number, count=None):
        loader.dataset.set_epoch(number)
        return ids(itertools.islice(loader, count))

    whole, before, after = (
        stateful(kind(recordmill.open_dataset(path), 32, shuffle=True), num_workers=workers)
        for _ in range(3)
    )
    seen = epoch(before, 1, stop)
    after.load_state_dict(before.state_dict())
    seen += epoch(after, 1) if stop else []
    assert seen == epoch(whole, 1) != epoch(after, 2) == epoch(whole, 2)


def test_rows_by_number_for_pytorch_and_grain(job):
    columns = {"n": [1, None, 3], "ids": [[1, 2], [], [3]], "text": ["a", "b", None]}
    data = recordmill.open_dataset(job.through(job.parquet(**columns), to="jsonl"))
    rows = TorchMapDataset(data, fill={"n": 0})
    (batch,) = DataLoader(rows, batch_size=3, sampler=[2, 1, 0], collate_fn=list)
    assert [(row["n"].item(), row["ids"].tolist(), row["text"]) for row in batch] == [
        (3, [3], None),
        (0, [], "b"),
        (1, [1, 2], "a"),
    ]
    assert isinstance(rows[0]["ids"], torch.Tensor)
    shuffled = grain.MapDataset.source(pickle.loads(pickle.dumps(data))).shuffle(seed=1)
    assert sorted(shuffled.to_iter_dataset(), key=str) == sorted(
        data.to_arrow().to_pylist(), key=str
    )
    sampler = grain.samplers.IndexSampler(3, grain.sharding.NoSharding(), num_epochs=1)
    first, second = (iter(grain.DataLoader(data_source=data, sampler=sampler)) for _ in range(2))
    next(first)
    second.set_state(first.get_state())
    assert list(second) == [data[1], data[2]]
