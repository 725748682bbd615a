import itertools
import json
import shutil
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import recordmill
from recordmill import ConfigError, DataError
from tests.loaders.formats import FORMATS, numbers, steps_of, written
from tests.support.tiny_sizes import resized


def small_blocks():
    """So that a few rows meet every edge that many would."""
    return resized(
        tiny_dataset=100,
        smallest_shuffled_block=60,
        arrow_file_batch=1,
        largest_compressed_block=150,
    )


ORDERS = st.fixed_dictionaries(
    {
        "seed": st.integers(0, 3),
        "shuffle": st.sampled_from(["blocks", "blocks", "global", False]),
        "remainder": st.sampled_from(["drop", "pad"]),
        "shuffle_bytes": st.sampled_from([1, 900, 5000, 1 << 20]),
        "lanes": st.sampled_from([None, 1, 2, 3]),
        "epochs": st.just(2),
    }
)


def assert_alike_for_any_world(data, size, whole, options, draw):
    worlds = st.sampled_from([n for n in range(1, size + 1) if not size % n])
    before, after, workers = draw(worlds), draw(worlds), draw(st.integers(1, 3))
    assert steps_of(data, size, before, **options) == whole
    stop = draw(st.integers(0, len(whole)))
    streams = [data.stream(size, rank=n, world_size=before, **options) for n in (0, before - 1)]
    for stream in streams:
        list(itertools.islice(stream, stop))
    state = json.loads(json.dumps(streams[0].state_dict()))
    assert state == streams[1].state_dict()
    rest = [[] for _ in whole[stop:]]
    for rank, worker in itertools.product(range(after), range(workers)):
        place = {"rank": rank, "world_size": after, "worker": worker, "num_workers": workers}
        stream = data.stream(size, **place, **options)
        stream.load_state_dict(state)
        for step, batch in zip(rest[worker::workers], stream, strict=True):
            step += numbers(batch)
    assert rest == whole[stop:]


@pytest.mark.slow
@pytest.mark.parametrize("format", FORMATS)
@settings(max_examples=12)
@given(rows=st.integers(12, 150), shards=st.integers(1, 5), options=ORDERS, choices=st.data())
def test_each_row_once_in_one_order_for_any_world(
    tmp_path_factory, format, rows, shards, options, choices
):
    size = choices.draw(st.sampled_from([6, 12]))
    with small_blocks():
        data = written(tmp_path_factory.mktemp("rows"), rows, format, shards, batch=7)
        whole = steps_of(data, size, **options)
        steps = -(-rows // size) if options["remainder"] == "pad" else rows // size
        assert list(map(len, whole)) == [size] * 2 * steps
        for epoch in (whole[:steps], whole[steps:]):
            seen = list(itertools.chain(*epoch))
            assert len(set(seen)) == min(rows, len(seen)) and set(seen) <= set(range(rows))
            assert options["shuffle"] or seen == [n % rows for n in range(len(seen))]
        assert_alike_for_any_world(data, size, whole, options, choices.draw)
        wanted = choices.draw(st.lists(st.integers(-rows, rows - 1), min_size=1))
        assert numbers(data.take(wanted)) == [row % rows for row in wanted]
        assert data[wanted[0]] == data.to_arrow().to_pylist()[wanted[0]]


@pytest.mark.slow
@settings(max_examples=40)
@given(
    sizes=st.lists(st.integers(1, 90), min_size=3, max_size=3),
    formats=st.lists(st.sampled_from(list(FORMATS)), min_size=3, max_size=3),
    weights=st.lists(st.integers(1, 9), min_size=3, max_size=3),
    options=ORDERS,
    choices=st.data(),
)
def test_a_mixture_keeps_its_shares_in_any_world(
    tmp_path_factory, sizes, formats, weights, options, choices
):
    with small_blocks():
        parts = {
            name: written(tmp_path_factory.mktemp("rows"), size, format, 2, batch=7, first=100 * n)
            for n, (name, size, format) in enumerate(zip("abc", sizes, formats, strict=True))
        }
        data = recordmill.mix_datasets(parts, weights, rows_per_epoch=120)
        whole = steps_of(data, 6, **options)
        assert_alike_for_any_world(data, 6, whole, options, choices.draw)
    counts = Counter(row // 100 for step in whole for row in step)
    # Each of up to six lanes rounds twice.
    assert [counts[n] for n in range(3)] == pytest.approx(
        [240 * own / sum(weights) for own in weights], abs=12
    )


@pytest.mark.slow
def test_a_mixture_uses_a_dataset_up_before_it_repeats_a_row(tmp_path):
    parts = {
        "big": written(tmp_path / "a", 40_000, width=20),
        "small": written(tmp_path / "b", 300, "csv", width=20),
    }
    data = recordmill.mix_datasets(parts, {"small": 1, "big": 3}, source_column="source")
    batches = list(data.stream(100, seed=1))
    seen = Counter(
        pair for own in batches for pair in zip(own["source"].tolist(), numbers(own), strict=True)
    )
    big, small = (
        [count for (source, _), count in seen.items() if source == name] for name in parts
    )
    assert set(big) == {1} and len(big) == pytest.approx(0.75 * 40_300, rel=0.001)
    assert len(small) == 300 and max(small) - min(small) <= 2
    assert all(5 < own["source"].tolist().count("small") < 50 for own in batches)
    with pytest.raises(ConfigError, match="other data"):
        recordmill.mix_datasets(parts, [1, 1]).stream(100, seed=1).load_state_dict(
            data.stream(100, seed=1).state_dict()
        )
    with pytest.raises(ConfigError, match=r"is int32\[20\] in 'big' and int32\[2\] in 'other'"):
        recordmill.mix_datasets({"big": tmp_path / "a", "other": written(tmp_path / "c", 1)})
    for weights in ({"big": 1}, {"big": 1, "smal": 1}, [0, 0], [1, -1], [1]):
        with pytest.raises(ConfigError, match="weights"):
            recordmill.mix_datasets(parts, weights)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return written(path := tmp_path_factory.mktemp("large"), 60_000, "megatron", 3, width=16), path


@pytest.mark.slow
def test_seeds_and_epochs_differ_and_a_saved_order_stays(large):
    data, _ = large
    first, second = (steps_of(data, 64, seed=1, epoch=epoch) for epoch in (0, 1))
    assert first + second == steps_of(data, 64, seed=1, epochs=2)
    assert len({tuple(own[0]) for own in (first, second, steps_of(data, 64, seed=2))}) == 3
    assert set(itertools.chain(*first)) != set(itertools.chain(*second))
    # States hold no rows, so these may never change.
    assert first[500][:4] == [28218, 6179, 2793, 42269]
    assert steps_of(data, 4096, seed=1, shuffle="global")[3][:4] == [55864, 22759, 53737, 53515]
    for_ever = data.stream(64, seed=1, epochs=None)
    for_ever.load_state_dict(for_ever.state_after(10**9 * len(first)))
    assert len(numbers(next(for_ever))) == 64 and for_ever.state_dict()["epoch"] == 10**9


def test_sorted_input_gives_mixed_batches(large):
    labels = np.array(steps_of(large[0], 256, shuffle_bytes="1MB")) // 6000
    assert min(len(set(step)) for step in labels.tolist()) >= 9


@pytest.mark.slow
def test_a_state_fits_a_copy_and_nothing_else(large, tmp_path):
    data, path = large
    stream = data.stream(64)
    next(stream)
    state = stream.state_dict()
    assert len(json.dumps(state)) < 300
    copy = recordmill.open_dataset(shutil.copytree(path, tmp_path / "copy")).stream(64)
    copy.load_state_dict(state)
    assert numbers(next(copy)) == numbers(next(stream))
    others = {
        "other data": written(tmp_path / "other", 60_000, "megatron", 3, width=16, first=1).stream(
            64
        ),
        "'seed'": data.stream(64, seed=1),
        "'global_batch_size'": data.stream(128),
    }
    for message, other in others.items():
        with pytest.raises(ConfigError, match=message):
            other.load_state_dict(state)
    with pytest.raises(ConfigError, match="ends before that"):
        stream.load_state_dict(state | {"epoch": 3})
    with pytest.raises(ConfigError, match="saved by `batches`"):
        stream.load_state_dict(data.batches(64).state_dict())


def test_refusals(tmp_path):
    data = written(tmp_path, 65)
    with pytest.raises(ConfigError, match="'world_size': should divide"):
        data.stream(64, world_size=3)
    with pytest.raises(DataError, match="65 rows make no batch of 128"):
        data.stream(128)
    assert sorted(Counter(*steps_of(data, 260, remainder="pad")).values()) == [4] * 65
    with pytest.raises(IndexError):
        data[65]
    with pytest.raises(TypeError):
        data.take([0.5])
    with pytest.raises(ConfigError, match="'remainder'.*needs shuffle=False"):
        data.stream(64, remainder="keep")
    state = data.batches(32, rank=1, world_size=2).state_dict()
    with pytest.raises(ConfigError, match="'world_size'.*2, not 4.*Only `stream`"):
        data.batches(32, world_size=4).load_state_dict(state)


@pytest.mark.slow
@pytest.mark.parametrize("to", ["tfrecord", "csv", "parquet", "arrow"])
@pytest.mark.parametrize("columns", [None, ["day"], ["text"]])
def test_partitions_and_chosen_columns(job, to, columns):
    reader = job.parquet(
        day=[n % 3 for n in range(30)], text=[f'"{n}\n' if n else None for n in range(30)]
    )
    out = job.through(reader, to=to, write={"partition_by": "day"})
    data = recordmill.open_dataset(out, columns=columns)
    rows = data.to_arrow().to_pylist()
    assert data.take(range(29, -1, -1), output="python") == rows[::-1]
    assert next(data.stream(30, shuffle=False, output="arrow")).to_pylist() == rows


def test_samples_with_one_key_stay_apart(job):
    data = recordmill.open_dataset(
        job.through(job.parquet(stem=list("aba"), txt=list("123")), to="webdataset")
    )
    assert data.take([0, 2, 2])["txt"].tolist() == ["1", "3", "3"]


@pytest.mark.parametrize("format", FORMATS)
def test_damage_is_an_error_that_names_the_shard(tmp_path, format):
    data = written(tmp_path, 3000, format, shards=2, width=8)
    shard = next(own for own in tmp_path.glob("part-00001*") if own.suffix != ".idx")
    content = bytearray(shard.read_bytes())
    content[len(content) // 4] ^= 1
    shard.write_bytes(content)
    for read in (lambda: steps_of(data, 10), lambda: data.take(range(3000))):
        with pytest.raises(DataError, match=shard.name):
            read()


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
def test_tensorflow_reads_shards_of_many_blocks(tmp_path, tf, compression):
    with small_blocks():
        written(tmp_path, 500, f"tfrecord in {compression}")
    records = tf.data.TFRecordDataset(list(map(str, tmp_path.glob("part-*"))), compression.upper())
    examples = map(tf.train.Example.FromString, records.as_numpy_iterator())
    assert [own.features.feature["input_ids"].int64_list.value[0] for own in examples] == list(
        range(500)
    )


@pytest.mark.slow
@pytest.mark.parametrize("format", ["tfrecord in gzip", "csv"])
def test_shards_with_no_index_are_scanned(tmp_path, format):
    written(tmp_path, 30_000, format, shards=2, width=30)
    manifest = json.loads((tmp_path / "_manifest.json").read_text())
    manifest["shards"] = [shard | {"index": None} for shard in manifest["shards"]]
    (tmp_path / "_manifest.json").write_text(json.dumps(manifest))
    data = recordmill.open_dataset(tmp_path)
    whole = steps_of(data, 1000, shuffle_bytes="1MB")
    assert sorted(itertools.chain(*whole)) == list(range(30_000))
    assert steps_of(data, 1000, 4, shuffle_bytes="1MB") == whole
    assert data[20_000]["input_ids"][0] == 20_000
