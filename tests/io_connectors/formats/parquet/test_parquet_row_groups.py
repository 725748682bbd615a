"""What a large row group costs: in memory, in work for one task, and in an object store's bytes."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from recordmill import Context, resources
from recordmill.io_connectors import ParquetSource, storage
from recordmill.io_connectors.formats.parquet.row_groups import open_parquet, read_groups
from recordmill.io_connectors.in_process import read_all
from tests.support.loopback import counted_s3
from tests.support.workbench import shard_values, values

gate = pytest.fixture(counted_s3, name="gate")


def one_group(table, **options):
    content = pa.BufferOutputStream()
    pq.write_table(table, content, row_group_size=len(table), use_dictionary=False, **options)
    return content.getvalue()


def numbers(columns, rows):
    random = np.random.default_rng(0)
    return pa.table({f"c{n}": random.random(rows) for n in range(columns)})


@pytest.mark.slow
def test_a_row_group_is_never_in_memory_whole(tmp_path):
    (path := tmp_path / "in.parquet").write_bytes(one_group(numbers(4, 2_000_000)))
    source, before = ParquetSource(path=path), pa.total_allocated_bytes()
    held = [pa.total_allocated_bytes() - before for _ in read_all(source, source.plan())]
    assert 0 < max(held) < path.stat().st_size / 4


@pytest.mark.slow
def test_the_steps_after_a_huge_row_group_run_in_many_tasks_and_choose_the_same_rows(job):
    reader = job.parquet(id=np.arange(200_000))
    sample = {"type": "sample", "fraction": 0.5}
    whole, spread = (
        job.through(own, sample) for own in (reader, reader | {"split_bytes": 1 << 16})
    )
    assert len(shard_values(whole)) == 1 and len(shard_values(spread)) > 2
    assert values(spread) == values(whole)


@pytest.mark.parametrize("group_rows", [10, 64, 1000])
@pytest.mark.parametrize("batch_rows", [1, 64, 65, 300, 5000])
@pytest.mark.parametrize("coded", [False, True])
def test_measuring_the_first_rows_changes_no_batch(group_rows, batch_rows, coded):
    words = pa.array([f"word {n // 7}" for n in range(1000)])
    table = pa.table({"id": range(1000), "word": words.dictionary_encode() if coded else words})
    pq.write_table(table, content := pa.BufferOutputStream(), row_group_size=group_rows)
    file = open_parquet(pa.BufferReader(content.getvalue()))
    groups, row_bytes = range(file.num_row_groups), resources.sizes().batch / (batch_rows + 0.5)
    found = [own.to_pylist() for own in read_groups(file, groups, ["id", "word"], row_bytes)]
    assert found == [own.to_pylist() for own in file.iter_batches(batch_rows, use_threads=False)]


WORDS = pa.array(["a", "b" * 2000, "c" * 2000])
SHORT_THEN_LONG = pa.DictionaryArray.from_arrays([0] * 3000 + [1, 2] * 1500, WORDS)
TEXTS = SHORT_THEN_LONG.dictionary_decode()


@pytest.mark.parametrize(
    ("column", "options"),
    [
        (TEXTS, {}),
        (TEXTS, {"compression": "gzip"}),
        (TEXTS, {"row_group_size": 500}),
        (TEXTS, {"use_dictionary": False, "data_page_size": 1 << 14, "write_batch_size": 16}),
        (TEXTS, {"use_dictionary": False, "column_encoding": {"x": "DELTA_BYTE_ARRAY"}}),
        (SHORT_THEN_LONG, {}),
        (pa.ListArray.from_arrays(range(6001), TEXTS), {}),
        (pa.StructArray.from_arrays([TEXTS], ["text"]), {}),
        (pa.array([[0]] * 3000 + [[0] * 250] * 3000), {}),
    ],
)
@pytest.mark.parametrize("alone", [False, True])
def test_batches_are_sized_by_their_decoded_values(tmp_path, resize, column, options, alone):
    resize(largest_batch=200_000)
    table = pa.table({"x": column} | ({} if alone else {"id": range(6000)}))
    pq.write_table(table, path := tmp_path / "in.parquet", **options)
    source = ParquetSource(path=path)
    batches = list(read_all(source, source.plan()))
    assert max(batch.nbytes for batch in batches) < 800_000
    assert pa.Table.from_batches(batches) == table.cast(batches[0].schema)


@pytest.mark.judged
@pytest.mark.parametrize("columns", [None, ["c3", "c30"]])
def test_hopping_between_columns_fetches_each_once(s3, gate, columns):
    table = numbers(40, 150_000)
    storage.write_bytes(f"{s3}/in.parquet", (content := one_group(table)).to_pybytes())
    source = ParquetSource(path=f"{s3}/in.parquet")
    plan, wanted = source.plan(), table.select(columns or table.column_names)
    gate.served.clear()
    batches = source.read(plan.splits[0], wanted.schema, Context())
    assert pa.Table.from_batches(batches) == wanted
    assert 1 < gate.served["bytes"] / (len(content) * wanted.num_columns / 40) < 1.05


def test_a_large_footer_is_not_kept_for_a_file_that_has_changed(job, tmp_path):
    path = tmp_path / "many_groups.parquet"
    for ids in (range(3000), range(5000, 7500)):
        pq.write_table(pa.table({"id": ids}), path, row_group_size=2)
        assert pq.read_metadata(path).serialized_size > 100_000
        reader = {"type": "read_parquet", "path": str(path), "split_bytes": 20_000}
        assert values(job.through(reader)) == list(ids)
