"""Our folders and features, as Hugging Face `datasets` sees them."""

import io
import json

import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

import recordmill
from recordmill import DataError, StorageError
from recordmill.io_connectors import ParquetSink, ParquetSource
from recordmill.io_connectors.datasets import commit
from recordmill.io_connectors.verify import verify
from tests.support.helpers import write_table
from tests.support.workbench import manifest, shard_tables, values

CARD = ".huggingface.yaml"
FISH = {"names": ["cod", "eel"], "_type": "ClassLabel"}
IDS = list(range(20))
PARTS = {"type": "split", "where": {"eval": "id < 3", "hold-out": "id = 3", "train": "id > 3"}}


@pytest.fixture
def load(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("HF_DATASETS_OFFLINE", "1")
    monkeypatch.setenv("HF_UPDATE_DOWNLOAD_COUNTS", "0")
    import datasets

    cache = str(tmp_path_factory.mktemp("cache"))
    return lambda folder, *name: datasets.load_dataset(str(folder), *name, cache_dir=cache)


def ids(loaded):
    return {name: sorted(rows["id"]) for name, rows in loaded.items()}


def write(job, *steps, to="parquet", overwrite=False, **options):
    job.summary = job.run(
        *steps, {"type": f"write_{to}", "path": job.folder / "o", **options}, overwrite=overwrite
    )
    return job.folder / "o"


def labelled(job, name="in.parquet", feature=FISH, **columns):
    table = pa.table({"id": [0, 1], "label": [1, 0], **columns})
    about = {"huggingface": json.dumps({"info": {"features": {"label": feature}}})}
    (job.folder / name).parent.mkdir(exist_ok=True)
    pq.write_table(table.replace_schema_metadata(about), job.folder / name)
    return {"type": "read_parquet", "path": str(job.folder / name)}


def stored_features(folder):
    about = (shard_tables(folder)[0].schema.metadata or {}).get(b"huggingface")
    stored = json.loads(about)["info"]["features"] if about else {}
    assert stored == manifest(folder).get("features", {})
    return stored


@pytest.mark.slow
@pytest.mark.parametrize(
    ("to", "options"),
    [
        ("parquet", {}),
        ("arrow", {"layout": "stream", "compression": "zstd"}),
        ("jsonl", {"compression": "zstd"}),
        ("csv", {}),
        ("csv", {"delimiter": "tab", "header": False, "quoting": False, "compression": "gzip"}),
        ("webdataset", {"members": {"id": "id", "txt": "txt"}}),
    ],
)
def test_parts_are_found_under_their_names(job, load, to, options):
    rows = job.parquet(id=IDS, txt=["NA", "a b"] * 10)
    shards = {"type": "assign_shards", "num_shards": 2}
    out = write(job, rows, PARTS, shards, to=to, **options)
    loaded = load(out)
    assert ids(loaded) == {"train": IDS[4:], "eval": IDS[:3], "hold_out": [3]}
    assert set(loaded["train"]["txt"]) == {"NA", "a b"}
    assert ids(load(out / "eval")) == {"train": IDS[:3]}


@pytest.mark.slow
def test_overwriting_one_part_or_all(job, load):
    out = write(job, job.csv(id=IDS), PARTS, to="jsonl")
    job.run(job.csv(id=[77]), {"type": "write_jsonl", "path": out / "eval"}, overwrite=True)
    assert ids(load(out)) == {"train": IDS[4:], "eval": [77], "hold_out": [3]}

    other = {"type": "split", "where": {"test": "id < 2", "none": "id < 0", "train": "id > 1"}}
    write(job, job.csv(id=IDS), other, overwrite=True, allow_empty=True)
    assert ids(load(out)) == {"train": IDS[2:], "test": IDS[:2]}

    write(job, job.csv(id=IDS), other, to="tfrecord", overwrite=True, allow_empty=True)
    assert not (out / CARD).exists() and not (out / "train" / CARD).exists()


@pytest.mark.slow
def test_parts_with_other_columns_are_configs(job, load):
    more = {"type": "derive", "columns": {"twice": "2 * id"}, "only": "train"}
    out = write(job, job.csv(id=IDS), PARTS, more)
    assert load(out, "train")["train"].column_names == ["id", "twice"]
    assert ids(load(out, "eval")) == {"eval": IDS[:3]}


@pytest.mark.slow
def test_partitions_and_additions(job, load):
    write(job, job.csv("a.csv", id=[1, 2], day=["[a]*", "é 😀"]), partition_by="day")
    out = write(job, job.csv("b.csv", id=[3], day=["c"]), partition_by="day")
    assert ids(load(out)) == {"train": [1, 2, 3]}
    assert pyarrow.dataset.dataset(out, partitioning="hive").count_rows() == 3

    steps = [{"type": "read_csv", "path": job.folder / "in"}]
    steps.append({"type": "write_jsonl", "path": job.folder / "grown"})
    for day in (1, 2):
        job.csv(f"in/{day}.csv", id=[day])
        recordmill.run({"incremental": True, "steps": steps})
        assert ids(load(job.folder / "grown")) == {"train": [1, 2][:day]}


@pytest.mark.slow
@pytest.mark.parametrize("to", ["parquet", "arrow"])
def test_features_survive_both_ways(job, load, to):
    import datasets
    from PIL import Image

    Image.new("RGB", (3, 2)).save(picture := io.BytesIO(), "PNG")
    fish, file = (
        datasets.ClassLabel(names=["cod", "eel"]),
        {"bytes": picture.getvalue(), "path": "a"},
    )
    special = {
        "label": fish,
        "tags": datasets.List(fish),
        "box": {"kind": fish, "size": datasets.Value("float32")},
        "image": datasets.Image(mode="L"),
        "audio": datasets.Audio(sampling_rate=8000, decode=False),
        "at": datasets.Value("timestamp[us, tz=UTC]"),
        "day": datasets.Value("date32"),
    }
    row = {"label": 1, "tags": [0], "box": {"kind": 1, "size": 2.0}, "image": file, "audio": file}
    schema = datasets.Features(special).arrow_schema
    given = datasets.Dataset(pa.Table.from_pylist([row], schema))
    (given.to_parquet if to == "parquet" else given.save_to_disk)(str(job.folder / "in"))
    read = {"type": f"read_{to}", "path": job.folder / "in"}
    out = write(job, read, {"type": "assign_shards", "num_shards": 1, "shuffle": True}, to=to)
    for _ in ("with the card", "by the shards alone"):
        loaded = load(out)["train"]
        assert loaded.features == special and loaded[0]["image"].size == (3, 2)
        card = (out / CARD).read_text().partition("\n")[2]
        (out / CARD).write_text("#\n" + json.dumps({"configs": json.loads(card)["configs"]}))


@pytest.mark.parametrize(
    ("step", "kept"),
    [
        ({"type": "filter", "where": "label = 1"}, ["label"]),
        ({"type": "select", "rename": {"label": "fish"}}, ["fish"]),
        ({"type": "derive", "columns": {"copy": "label", "next": "label + 1"}}, ["label", "copy"]),
        ({"type": "derive", "columns": {"label": "1 - label"}}, []),
        ({"type": "derive", "columns": {"label": "id"}}, []),
        ({"type": "cast", "columns": {"label": "string"}}, []),
        ({"type": "sql", "query": "SELECT 1 - label AS label FROM input"}, []),
        ({"type": "vocabulary", "columns": "id"}, ["label"]),
    ],
)
def test_a_feature_follows_only_unchanged_values(job, step, kept):
    assert stored_features(write(job, labelled(job), step)) == dict.fromkeys(kept, FISH)


@pytest.mark.parametrize("names", [["cod", "eel"], ["eel", "cod"]])
def test_rows_that_are_joined_must_agree(job, names):
    one, other = labelled(job, "in/a"), labelled(job, "in/b", FISH | {"names": names})
    wanted = {"label": FISH} if names == FISH["names"] else {}
    both = {"type": "concat", "input": ["a", "b"]}
    assert stored_features(write(job, one | {"name": "a"}, other | {"name": "b"}, both)) == wanted
    out = write(job, one | {"path": job.folder / "in"}, overwrite=True)
    assert stored_features(out) == wanted
    assert ("may mean different things" in str(job.summary.warnings)) == (not wanted)


@pytest.mark.slow
def test_partitions_whose_labels_disagree_have_none(job, load):
    write(job, labelled(job, "a", day=[1, 1]), partition_by="day")
    wider = FISH | {"names": ["cod", "eel", "ray"]}
    out = write(job, labelled(job, "b", wider, day=[2, 2], label=[2, 0]), partition_by="day")
    assert load(out)["train"].features["label"].names == wider["names"]
    write(job, labelled(job, "c", FISH | {"names": ["x", "y"]}, day=[3, 3]), partition_by="day")
    assert not hasattr(load(out)["train"].features["label"], "names")
    assert not ParquetSource(path=out).plan().features


@pytest.mark.slow
@pytest.mark.parametrize(
    ("to", "options"),
    [
        ("parquet", {}),
        ("arrow", {"unknown": "last", "reserved": 2}),
        ("jsonl", {"order": "value", "reserved": ["pad"]}),
    ],
)
def test_a_label_vocabulary_names_its_ids(job, load, to, options):
    fish = ["ray", *["eel", "cod", "eel"] * 6, "cod"]
    fit = {"type": "vocabulary", "columns": "label", **options}
    loaded = load(write(job, job.csv(id=IDS, label=fish), PARTS, fit, to=to))
    for rows in loaded.values():
        named = rows.features["label"].int2str(list(rows["label"]))
        assert named == [fish[id] if id else "(unknown)" for id in rows["id"]]


def test_a_vocabulary_of_a_list_and_one_that_is_no_label(job):
    rows = job.parquet(tags=[["eel", "cod"]], user=["a"])
    tags = {"type": "vocabulary", "columns": "tags", "unknown": "error"}
    out = write(job, rows, tags, {"type": "vocabulary", "columns": "user"})
    assert stored_features(out) == {"tags": {"feature": FISH, "_type": "List"}}


def test_a_format_that_has_no_place_for_a_feature_passes_it_on(job):
    between = job.through(labelled(job), to="jsonl")
    assert stored_features(write(job, {"type": "read_jsonl", "path": between})) == {"label": FISH}


def test_a_commit_that_dies_before_the_cards_is_ended_by_the_next_run(job, monkeypatch):
    def die(*_):
        raise StorageError("the power is off")

    rows = job.csv(id=IDS)
    with monkeypatch.context() as patched:
        patched.setattr(commit, "_replace_card", die)
        with pytest.raises(StorageError):
            write(job, rows, PARTS)
    out = write(job, rows, PARTS)
    for part in ("train", "eval"):
        (shard,) = manifest(out / part)["shards"]
        assert shard["path"] in (out / part / CARD).read_text()
        assert f"{part}/{shard['path']}" in (out / CARD).read_text()


def test_a_card_of_the_users_stays(job):
    for folder in ("o/train", "o"):
        (job.folder / folder).mkdir(parents=True, exist_ok=True)
        (job.folder / folder / CARD).write_text("license: mit\n")
    out = write(job, job.csv(id=IDS), PARTS)
    assert {(folder / CARD).read_text() for folder in (out, out / "train")} == {"license: mit\n"}
    assert verify(str(out / "train"), ParquetSource(path=out / "train")) == len(
        values(out / "train")
    )


def test_verify_finds_a_card_that_names_other_shards(tmp_path):
    write_table(ParquetSink(path=tmp_path), pa.table({"id": [1]}))
    stale = (tmp_path / CARD).read_bytes()
    write_table(ParquetSink(path=tmp_path), pa.table({"id": [2]}), overwrite=True)
    assert verify(str(tmp_path), ParquetSource(path=tmp_path)) == 1
    (tmp_path / CARD).write_bytes(stale)
    with pytest.raises(DataError, match="names other shards than the manifest"):
        verify(str(tmp_path), ParquetSource(path=tmp_path))
