import struct

import numpy as np
import pyarrow as pa
import pytest

import recordmill
from recordmill import ConfigError, DataError
from recordmill.io_connectors import MegatronSink, MegatronSource
from tests.support import text_judges
from tests.support.contract import ConnectorContract
from tests.support.helpers import read_table, write_table
from tests.support.workbench import command, manifest

DOCUMENTS = [[1, 2, 127], [], [5], [7] * 40] * 6
TABLE = pa.table({"input_ids": pa.array(DOCUMENTS, pa.list_(pa.int32()))})


class TestContract(ConnectorContract):
    @pytest.fixture
    def table(self):
        return TABLE

    @pytest.fixture
    def make_sink(self, tmp_path):
        return lambda **options: MegatronSink(path=tmp_path / "out", **options)

    @pytest.fixture
    def make_source(self, tmp_path):
        return lambda **options: MegatronSource(path=tmp_path / "out", **options)


@pytest.mark.judged
def test_megatron_reads_what_we_write(tmp_path):
    dtypes = ["uint8", "int8", "uint16", "int16", "int32", "int64"]
    for dtype in dtypes:
        write_table(MegatronSink(path=tmp_path / dtype, dtype=dtype), TABLE)
        assert recordmill.open_dataset(tmp_path / dtype).to_arrow()[0].to_pylist() == DOCUMENTS
    prefixes = [str(next((tmp_path / dtype).glob("*.bin")))[:-4] for dtype in dtypes]
    found = text_judges.ask(text_judges.megatron_documents, prefixes)
    assert found == [(dtype, DOCUMENTS, list(range(25))) for dtype in dtypes]


@pytest.fixture
def foreign(tmp_path):
    """Two documents, of two sequences and of one."""
    np.arange(6, dtype="<u2").tofile(tmp_path / "text_document.bin")
    index = struct.pack("<9sQBQQ3i3q3q", b"MMIDIDX", 1, 8, 3, 3, 1, 2, 3, 0, 2, 6, 0, 2, 3)
    (tmp_path / "text_document.idx").write_bytes(index)
    return tmp_path / "text_document"


@pytest.mark.parametrize("ending", ["", ".bin", ".idx", "/.."])
def test_any_name_opens_a_pair_of_files(foreign, ending):
    data = recordmill.open_dataset(f"{foreign}{ending}")
    assert data.to_arrow().to_pydict() == {"input_ids": [[0, 1, 2], [3, 4, 5]]}


@pytest.mark.parametrize("suffix", [".bin", ".idx"])
def test_a_file_that_is_cut_short_is_refused(foreign, suffix):
    file = foreign.with_suffix(suffix)
    file.write_bytes(file.read_bytes()[:-2])
    with pytest.raises(DataError, match="text_document.idx.*cut short"):
        read_table(MegatronSource(path=foreign))


@pytest.mark.slow
def test_bad_rows_are_named_and_follow_the_policy(job):
    reader, small = (
        job.parquet(input_ids=[[1], [2, 65536], None, [3, None], [4]]),
        {"dtype": "uint16"},
    )
    with pytest.raises(DataError, match="in.parquet, record 2, .*id 65536 does not fit uint16"):
        job.through(reader, to="megatron", write=small)
    with pytest.raises(DataError, match="(?i)more than max_bad_rows"):
        shards = {"type": "assign_shards", "num_shards": 5}
        job.through(reader, shards, to="megatron", write=small | {"max_bad_rows": 2})
    out = job.through(reader, shards, to="megatron", write=small | {"max_bad_rows": 3})
    assert recordmill.open_dataset(out).to_arrow()[0].to_pylist() == [[1], [4]]
    assert job.summary.rows_rejected == 3
    assert [shard["rows"] for shard in manifest(out)["shards"]] == [1, 1]
    by_size = {"type": "assign_shards", "bytes_per_shard": 100}
    job.through(reader, by_size, to="megatron", write=small | {"max_bad_rows": 3})
    assert job.summary.outputs[0].rows == 2
    with pytest.raises(ConfigError, match="not a list of integers"):
        job.through(job.parquet(input_ids=["a"]), to="megatron")


@pytest.mark.slow
def test_the_index_is_verified_and_gives_a_shard_its_name(job):
    one, other = (
        job.through(job.parquet(input_ids=own), to="megatron") for own in ([[1], [2]], [[1, 2]])
    )
    assert manifest(one)["shards"][0]["path"] != manifest(other)["shards"][0]["path"]
    assert not command("verify", one).returncode
    index = next(one.glob("*.idx"))
    index.write_bytes(index.read_bytes() + b"\0\0")
    assert index.name in command("verify", one).stderr
