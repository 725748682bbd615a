"""Frames in and out through the Arrow stream protocol."""

import pickle

import datasets
import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from recordmill import ConfigError, DataError, open_dataset
from recordmill.io_connectors import FrameSource
from tests.support.contract import SourceContract
from tests.support.workbench import values

TABLE = pa.table({"id": range(9), "tags": [["a"], [], ["b", "c"]] * 3, "text": ["x", None, ""] * 3})
READ = {"type": "read_frame", "name": "rows"}
FRAMES = {
    "arrow": lambda: TABLE,
    "stream": lambda: TABLE.to_reader(2),
    "pandas": TABLE.to_pandas,
    "polars": lambda: pl.DataFrame(TABLE),
    "duckdb": lambda: duckdb.connect().from_arrow(TABLE),
    "datasets": lambda: datasets.Dataset(TABLE[::-1]).select(range(8, -1, -1)),
    "streamed datasets": lambda: datasets.Dataset(TABLE).to_iterable_dataset(),
}


@pytest.mark.parametrize("spilled", [False, True])
class TestFrame(SourceContract):
    @pytest.fixture
    def stored(self):
        return TABLE

    @pytest.fixture
    def make_source(self, tmp_path, spilled, resize):
        resize(batch=2)
        file = str(tmp_path / "rows") if spilled else None
        return lambda **options: FrameSource(**options).with_frame(TABLE.to_reader(2), "rows", file)


@pytest.mark.parametrize("make", FRAMES.values(), ids=FRAMES)
def test_frames_come_in(job, make):
    assert job.table(READ, inputs={"rows": make()}).to_pylist() == TABLE.to_pylist()
    assert pickle.loads(pickle.dumps(open_dataset(make()))).to_arrow().equals(TABLE)


@pytest.mark.slow
def test_frames_go_out(job):
    shard = {"type": "assign_shards", "num_shards": 3}
    out = job.through(READ, shard, inputs={"rows": TABLE})
    data = open_dataset(out)
    assert pl.DataFrame(data).to_dicts() == TABLE.to_pylist()
    assert duckdb.sql("select * from data").to_arrow_table().to_pylist() == TABLE.to_pylist()
    pd.testing.assert_frame_equal(pd.DataFrame.from_arrow(data), TABLE.to_pandas())
    assert datasets.Dataset(data.to_arrow()).to_list() == TABLE.to_pylist()
    assert pl.read_parquet(f"{out}/*.parquet").to_dicts() == TABLE.to_pylist()


def test_damage_fails_the_stream_and_does_not_end_it(job):
    out = job.through(READ, inputs={"rows": TABLE.select(["id"])}, to="tfrecord")
    (shard,) = out.glob("*.tfrecord")
    shard.write_bytes(shard.read_bytes()[:-1] + b"?")
    with pytest.raises(Exception, match="checksum"):
        pl.DataFrame(open_dataset(out))


@pytest.mark.slow
def test_a_job_is_up_to_date_until_its_frame_changes(job):
    steps = [READ, {"type": "write_parquet", "path": "out"}]
    frames = [pd.DataFrame({"id": ids}) for ids in ([1, 2], [1, 2], [1, 3])]
    how = {"overwrite": True, "staging": job.folder / "staging"}
    runs = [job.run(*steps, inputs={"rows": frame}, **how).status for frame in frames]
    assert runs == ["written", "up_to_date", "written"]
    assert values("out") == [1, 3]
    assert not list(how["staging"].iterdir())


@pytest.mark.slow
def test_a_shuffle_does_not_depend_on_the_frames_chunks(job):
    table = pa.table({"id": range(1000)})
    steps = [
        READ | {"split_bytes": 3000},
        {"type": "assign_shards", "num_shards": 1, "shuffle": True},
    ]
    one, other = (
        values(job.through(*steps, inputs={"rows": table.to_reader(n)})) for n in (7, 999)
    )
    assert one == other != sorted(one)


def test_pandas_indexes():
    frame = pd.DataFrame({"x": [1, 2, 3, 4]})
    assert open_dataset(frame.rename_axis("id")).to_arrow()["id"].to_pylist() == [0, 1, 2, 3]
    with pytest.warns(UserWarning, match="reset_index"):
        assert open_dataset(frame.iloc[[0, 1, 3]]).schema.names == ["x", "__index_level_0__"]


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ({}, ConfigError, "no frame called 'rows'"),
        ({"row": TABLE}, ConfigError, "Did you mean 'rows'"),
        ({"rows": pl.LazyFrame({"x": [1]})}, ConfigError, r"collect\(\)"),
        ({"rows": pd.DataFrame({"x": [1, "a"]})}, DataError, "frame 'rows'.*column x"),
    ],
)
def test_wrong_inputs(job, inputs, error, message):
    with pytest.raises(error, match=message):
        job.through(READ, inputs=inputs)


@pytest.mark.slow
def test_a_list_of_paths(job):
    one, other = (job.through(job.csv(id=ids)) for ids in ([1], [2, 3]))
    assert open_dataset([other, str(one)]).to_arrow()["id"].to_pylist() == [2, 3, 1]
    with pytest.raises(ConfigError, match="in.csv needs read_csv"):
        open_dataset([one, "in.csv"])
