"""Tables that deltalake wrote, and what only Delta has."""

import base64
import json
import string
import struct
from urllib.parse import unquote

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from pyroaring import BitMap

from recordmill import ConfigError, DataError
from recordmill.io_connectors import DeltaSink, DeltaSource
from tests.support.helpers import read_table, write_table

ROWS = pa.table({"id": range(20), "ds": ["1", "a/b %c"] * 10})


def by_id(rows):
    return sorted(rows.to_pylist(), key=lambda row: row["id"])


def ours(path, **options):
    return by_id(read_table(DeltaSource(table=path, **options)))


def theirs(path):
    return by_id(pa.table(DeltaTable(path).scan()))


def commit(path, *actions):
    log = path / "_delta_log" / f"{DeltaTable(path).version() + 1:020}.json"
    log.write_text("\n".join(map(json.dumps, actions)))


def first_actions(path, kind):
    lines = (path / "_delta_log" / f"{0:020}.json").read_text().splitlines()
    return [action[kind] for action in map(json.loads, lines) if kind in action]


def test_partitions_deletes_and_a_changed_schema(tmp_path):
    write_deltalake(tmp_path, ROWS, partition_by="ds")
    DeltaTable(tmp_path).delete("id in (3, 4)")
    more = pa.table({"id": [20], "ds": ["2"], "added": [{"a": [1.5]}]})
    write_deltalake(tmp_path, more, mode="append", schema_mode="merge")
    DeltaTable(tmp_path).create_checkpoint()
    found = ours(tmp_path)
    assert found == theirs(tmp_path)
    assert (len(found), found[0]["added"], found[-1]["added"]) == (19, None, {"a": [1.5]})
    assert ours(tmp_path, partition="ds=2") == more.to_pylist()
    assert ours(tmp_path, version=0) == ROWS.to_pylist()
    with pytest.raises(ConfigError, match=r"latest version of .* is 2"):
        ours(tmp_path, version=3)


def test_replacing_a_partition_that_deltalake_wrote(tmp_path):
    write_deltalake(tmp_path, ROWS, partition_by="ds")
    write_table(DeltaSink(table=tmp_path, mode="overwrite_partitions"), ROWS[1:2])
    assert [row["id"] for row in theirs(tmp_path)] == [0, 1, *range(2, 20, 2)]
    assert DeltaTable(tmp_path).version() == 1


@pytest.mark.parametrize("mode", ["name", "id"])
def test_renamed_columns(tmp_path, mode):
    rows = ROWS.append_column("old", pa.array([{"a": n} for n in range(20)]))
    settings = {"delta.columnMapping.mode": mode}
    write_deltalake(tmp_path, rows, partition_by="ds", configuration=settings)
    (metadata,) = first_actions(tmp_path, "metaData")
    metadata["schemaString"] = metadata["schemaString"].replace('"old"', '"new"')
    commit(tmp_path, {"metaData": metadata})
    assert ours(tmp_path) == rows.rename_columns(["id", "ds", "new"]).to_pylist()
    with pytest.raises(ConfigError, match="columnMapping"):
        DeltaSink(table=tmp_path).check(rows.schema)


def inline_vector(positions):
    """A deletion vector, as Spark would write it. deltalake rewrites the file instead."""
    data = struct.pack("<IQI", 1681511377, 1, 0) + BitMap(positions).serialize()
    letters = string.ascii_uppercase + string.ascii_lowercase
    base85 = string.digits + letters + "!#$%&()*+-;<=>?@^_`{|}~"
    z85 = string.digits + letters.swapcase() + ".-:+=^!/*?&<>()[]{}@%$#"
    text = base64.b85encode(data, pad=True).decode().translate(str.maketrans(base85, z85))
    sizes = {"sizeInBytes": len(data), "cardinality": len(positions)}
    return {"storageType": "i", "pathOrInlineDv": text, **sizes}


def test_deletion_vectors(tmp_path):
    settings = {"delta.enableDeletionVectors": "true"}
    write_deltalake(tmp_path, ROWS, partition_by="ds", configuration=settings)
    for add in first_actions(tmp_path, "add"):
        removal = {"path": add["path"], "dataChange": True, "deletionTimestamp": 1}
        vector = inline_vector([0, 9] if add["partitionValues"]["ds"] == "1" else [1, 2, 3])
        commit(tmp_path, {"remove": removal}, {"add": add | {"deletionVector": vector}})
    slices = [ours(tmp_path, slice_id=n, slice_count=3) for n in range(3)]
    assert [len(rows) for rows in slices] == [5, 5, 5]
    assert {row["id"] for rows in slices for row in rows} == set(range(20)) - {0, 18, 3, 5, 7}
    assert ours(tmp_path) == theirs(tmp_path)
    with pytest.raises(DataError, match="has deletion vectors"):
        write_table(DeltaSink(table=tmp_path, mode="overwrite_partitions"), ROWS[:1])
    write_table(DeltaSink(table=tmp_path, mode="overwrite"), ROWS[:1])
    assert theirs(tmp_path) == ROWS[:1].to_pylist()


def test_a_table_with_a_constraint_is_refused(tmp_path):
    write_deltalake(tmp_path, ROWS)
    DeltaTable(tmp_path).alter.add_constraint({"positive": "id >= 0"})
    with pytest.raises(ConfigError, match=r"constraints\.positive"):
        DeltaSink(table=tmp_path).check(ROWS.schema)


def test_an_empty_partition_value_would_turn_null(tmp_path):
    with pytest.raises(DataError, match="column 'ds'"):
        write_table(DeltaSink(table=tmp_path, partition_by="ds"), pa.table({"id": [1], "ds": [""]}))


def test_statistics_let_deltalake_skip_only_the_right_files(tmp_path):
    write_table(DeltaSink(table=tmp_path), ROWS, shards=4)
    table = DeltaTable(tmp_path)
    assert len(table.file_uris(file_pruning_predicate="id = 7")) == 1
    assert pa.table(table.scan(predicate="id = 7 and ds = 'a/b %c'")).num_rows == 1


def test_a_large_row_group_is_streamed_with_its_deletes(tmp_path):
    rows = pa.table({"id": range(200_000)})
    write_deltalake(tmp_path, rows, configuration={"delta.enableDeletionVectors": "true"})
    (add,) = first_actions(tmp_path, "add")
    removal = {"path": add["path"], "dataChange": True, "deletionTimestamp": 1}
    vector = inline_vector([65_535, 65_536, 199_999])
    commit(tmp_path, {"remove": removal}, {"add": add | {"deletionVector": vector}})
    found = read_table(DeltaSource(table=tmp_path))
    assert found == pa.concat_tables([rows[:65_535], rows[65_537:199_999]])
    assert max(map(len, found.to_batches())) <= 65_536


def last_actions(path, kind):
    lines = max((path / "_delta_log").glob("*.json")).read_text().splitlines()
    return [action[kind] for action in map(json.loads, lines) if kind in action]


@pytest.mark.parametrize("mode", ["overwrite", "overwrite_partitions"])
def test_an_overwrite_that_would_keep_old_rows_is_refused(tmp_path, mode):
    old = pa.table({"id": [1], "ds": ["München"]})
    write_deltalake(tmp_path, old, partition_by="ds")
    (add,) = first_actions(tmp_path, "add")
    # Spark leaves such letters as they are.
    (tmp_path / unquote(add["path"])).rename(tmp_path / "München.parquet")
    removal = {"path": add["path"], "dataChange": True, "deletionTimestamp": 1}
    commit(tmp_path, {"remove": removal}, {"add": add | {"path": "München.parquet"}})
    with pytest.raises(DataError, match="cannot remove 'München.parquet'"):
        write_table(DeltaSink(table=tmp_path, mode=mode), pa.table({"id": [2], "ds": ["München"]}))
    assert ours(tmp_path) == old.to_pylist()


def test_the_log_has_what_other_engines_need(tmp_path):
    times = pa.array([1_767_225_600_000_001, None], pa.timestamp("us", "UTC"))
    rows = pa.table({"id": [1, 2], "at": times})
    write_table(DeltaSink(table=tmp_path, partition_by="at"), rows)
    added = {
        own["path"]: (own["size"], own["partitionValues"]) for own in last_actions(tmp_path, "add")
    }
    assert {own["at"] for _, own in added.values()} == {"2026-01-01T00:00:00.000001Z", None}
    write_table(DeltaSink(table=tmp_path, mode="overwrite_partitions"), rows)
    removed = last_actions(tmp_path, "remove")
    assert {own["path"]: (own["size"], own["partitionValues"]) for own in removed} == added
    assert ours(tmp_path) == theirs(tmp_path) == rows.to_pylist()
