"""Public data through the ready-made configs, read by TensorFlow and computed again without us."""

import csv
import gzip
from collections import Counter

import numpy as np
import pytest
import tokenizers

import recordmill


@pytest.fixture
def examples(tf):
    def read(folder):
        files = sorted(map(str, folder.glob("part-*")))
        parsed = map(
            tf.train.Example.FromString, tf.data.TFRecordDataset(files).as_numpy_iterator()
        )
        return [
            {
                name: list(getattr(f, f.WhichOneof("kind")).value)
                for name, f in e.features.feature.items()
            }
            for e in parsed
        ]

    return read


@pytest.mark.parametrize("as_published", [False, True])
def test_criteo(samples, tmp_path, examples, as_published):
    source = samples / "csv/criteo_sample.txt"
    rows = list(csv.DictReader(source.open()))
    if as_published:
        source = tmp_path / "day_0.gz"
        source.write_bytes(
            gzip.compress("".join("\t".join(r.values()) + "\n" for r in rows).encode())
        )
    params = {"input": source, "output": tmp_path, "min_count": 2, "header": not as_published}
    recordmill.run("criteo", params)
    train, held_out = examples(tmp_path / "train"), examples(tmp_path / "eval")
    counts, categories = [f"I{n}" for n in range(1, 14)], [f"C{n}" for n in range(1, 27)]

    def dense(row):
        logs = np.log1p(np.maximum([float(row[name] or 0) for name in counts], 0))
        return int(row["label"]), *logs.astype(np.float32).tolist()

    def found_dense(example):
        return tuple(example[name][0] for name in ["label", *counts])

    # Eval keeps the input's order, which tells which rows were held out.
    remaining, in_train = list(map(found_dense, held_out)), []
    for row in rows:
        if remaining and dense(row) == remaining[0]:
            remaining.pop(0)
        else:
            in_train.append(row)
    assert not remaining and 10 < len(held_out) < 35 and len(train) == len(in_train)
    ids = {}
    for name in categories:
        seen = Counter(row[name] for row in in_train)
        order = sorted((value for value in seen if seen[value] >= 2), key=lambda v: (-seen[v], v))
        ids[name] = {value: number for number, value in enumerate(order, 1)}
    wanted = [(*dense(row), *(ids[name].get(row[name], 0) for name in categories)) for row in rows]
    found = [(*found_dense(e), *(e[name][0] for name in categories)) for e in train + held_out]
    assert sorted(found) == sorted(wanted)


def test_mrpc(samples, tmp_path, examples):
    source = samples / "csv/glue_mrpc_dev.tsv"
    recordmill.run("glue", {"input": source, "output": tmp_path})
    library = tokenizers.Tokenizer.from_pretrained("google-bert/bert-base-uncased").compile()
    lines = [line.split("\t") for line in source.read_text("utf-8-sig").splitlines()[1:]]
    settings = {"padding": tokenizers.Padding(length=128), "truncation": tokenizers.Truncation(128)}
    encodings = library.encode_batch([cells[3:] for cells in lines], **settings)
    assert len(lines) == 6
    assert examples(tmp_path) == [
        {"row": [n], "label": [int(cells[0])], "input_ids": e.ids}
        | {"input_mask": e.attention_mask, "segment_ids": e.type_ids}
        for n, (cells, e) in enumerate(zip(lines, encodings, strict=True))
    ]


def test_cifar(samples, tmp_path, examples):
    files = sorted(samples.glob("fixed/cifar10/data_batch_*.bin"))
    recordmill.run("cifar10", {"input": files[0].parent / "data_batch_*.bin", "output": tmp_path})
    records = np.concatenate([np.fromfile(file, np.uint8) for file in files]).reshape(-1, 3073)
    assert examples(tmp_path) == [{"label": [r[0]], "image": [r[1:].tobytes()]} for r in records]


def test_mnist(samples, tmp_path, examples):
    images, labels = samples / "fixed/idx_train_images", samples / "fixed/idx_train_labels"
    recordmill.run("mnist", {"images": images, "labels": labels, "output": tmp_path})
    pixels = np.fromfile(images, np.uint8, offset=16).reshape(-1, 784)
    pairs = zip(pixels, labels.read_bytes()[8:], strict=True)
    assert examples(tmp_path) == [{"image": [p.tobytes()], "label": [label]} for p, label in pairs]


def test_image_folder(samples, tmp_path, examples, tf):
    recordmill.run("image_folder", {"input": samples / "images", "output": tmp_path})
    for part, folder in {"train": "TRAIN", "eval": "VALIDATION", "test": "TEST"}.items():
        found = sorted(examples(tmp_path / part), key=lambda example: example["label"])
        files = sorted(samples.glob(f"images/{folder}/*/*.jpg"))
        assert len(found) == len(files) == 2
        for label, (example, file) in enumerate(zip(found, files, strict=True)):
            shape = [example[name][0] for name in ("height", "width", "channels")]
            assert (example["image"], example["label"]) == ([file.read_bytes()], [label])
            assert shape == list(tf.io.decode_image(file.read_bytes()).shape)
            assert example["format"] == [b"jpeg"]


def test_reshard_copies_records_and_csv_gets_them_back(samples, tmp_path, expected):
    source = samples / "tfrecord/ranking_elwc.tfrecord"
    recordmill.run("reshard", {"input": source, "output": tmp_path / "a", "shards": 4})
    files = sorted(tmp_path.glob("a/part-*"))
    assert len(files) == 4 and b"".join(f.read_bytes() for f in files) == source.read_bytes()
    name = "tfrecord/criteo_train.tfrecords"
    recordmill.run("tfrecord_to_csv", {"input": samples / name, "output": tmp_path / "b"})
    (written,) = tmp_path.glob("b/part-*")
    total = sum(int(row["C10"]) for row in csv.DictReader(written.open()))
    assert total == expected[name]["features"]["C10"]["int_sum"]
