"""Sinks that cannot hold every row look at each row once, whoever calls them."""

import pyarrow as pa
import pytest

from recordmill import DataError
from recordmill.io_connectors import MegatronSink, WebDatasetSink
from tests.support.helpers import write_table
from tests.support.workbench import manifest

SINKS = {"megatron": MegatronSink, "webdataset": WebDatasetSink}


@pytest.mark.parametrize("format", SINKS)
def test_a_job_vets_each_row_once(job, format, monkeypatch):
    seen, vet = [], SINKS[format]._bad_rows
    monkeypatch.setattr(SINKS[format], "_bad_rows", lambda *own: seen.append(own[-1]) or vet(*own))
    job.through(job.parquet(input_ids=[[1], [2, 3], [4]]), to=format)
    assert sum(map(len, seen)) == 3


@pytest.mark.parametrize("format", SINKS)
def test_a_direct_write_is_vetted_too(tmp_path, format):
    with pytest.raises(DataError, match="null"):
        write_table(SINKS[format](path=tmp_path / "out"), pa.table({"input_ids": [[1], None]}))


@pytest.mark.slow
def test_a_partition_column_is_no_member_of_a_sample(job):
    reader = job.parquet(day=["a", "a"], txt=["1", None])
    out = job.through(reader, to="webdataset", write={"partition_by": "day", "max_bad_rows": 1})
    assert manifest(out)["rows"] == 1
