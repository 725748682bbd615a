import base64
import itertools
import queue
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

from recordmill.errors import ConfigError, DataError
from recordmill.loaders import easytransfer as et
from tests.support.odps_server import odps_server


@pytest.fixture
def text(tmp_path):
    def reader(content, schema, batch_size=100, is_training=False, **options):
        path = tmp_path / "in.tsv"
        path.write_bytes(content)
        return et.CSVReader(path, batch_size, is_training, input_schema=schema, **options)

    return reader


def lists(batch):
    return {name: values.tolist() for name, values in batch.items()}


def ids(reader, batches=None):
    return [n for batch in itertools.islice(reader, batches) for n in batch["n"].ravel().tolist()]


def test_text_conventions(text):
    content = b'3000000000\t1e3\t "a\r" \r\n\t\t\n +5 \tinf\tNA\xff'
    (batch,) = text(content, "n:int:1,x:float:1,s:str:1")
    assert (batch["n"].dtype, batch["x"].dtype) == (np.int64, np.float32)
    assert lists(batch) == {
        "n": [3000000000, 0, 5],
        "x": [1000, 0, np.inf],
        "s": [b' "a" ', b"", b"NA\xff"],
    }


def test_lists_and_base64(text):
    raw = np.float32([-1.984375, 2]).tobytes()
    one = base64.b64encode(np.float32([7]).tobytes())
    lines = [
        b"1,,2,\ta\t" + base64.urlsafe_b64encode(raw).rstrip(b"=") + b"\t" + one,
        b"3,4\tb\t" + base64.b64encode(raw) + b"\t",
    ]
    (batch,) = text(b"\n".join(lines), "n:int:2,s:str:1,e:base64:2,o:base64:1")
    assert lists(batch) == {
        "n": [[1, 2], [3, 4]],
        "s": [[b"a"], [b"b"]],
        "e": [[-1.984375, 2]] * 2,
        "o": [[7], [0]],
    }


@pytest.mark.parametrize(
    ("line", "length"),
    [
        *[(line, 1) for line in (b"", b"1", b"1\ta\tb", b"NA\ta", b"1,000\ta", b"1.5\ta")],
        *[(line, 2) for line in (b"\ta", b"1\ta", b"1,2,3\ta", b"1,NA\ta")],
    ],
)
def test_a_bad_line_is_located(text, line, length):
    good = b",".join([b"1"] * length) + b"\ta\n"
    reader = text(good + line + b"\n", f"n:int:{length},s:str:1")
    with pytest.raises(DataError, match=r"in.tsv, (line|record) 2"):
        list(reader)


def test_lines_span_blocks(text, resize):
    resize(batch=3)
    reader = text(b"1234567\n8\r\n90", "n:int:1", 2)
    assert [batch["n"].tolist() for batch in reader] == [[1234567, 8], [90]]
    assert reader.count() == 3


@pytest.mark.parametrize("buffer", [None, 8])
def test_training_repeats_and_shuffles(text, buffer):
    content = b"".join(b"%d\n" % n for n in range(50))
    reader = text(content, "n:int:1", 20, True, seed=1, shuffle_buffer_size=buffer)
    seen = ids(reader, 5)
    assert sorted(seen[:50]) == sorted(seen[50:]) == list(range(50))
    assert seen[:50] != seen[50:]
    assert ids(reader, 5) == seen


@pytest.mark.parametrize("options", [{"slice_id": 1, "slice_count": 2}, {"typo": 1}])
def test_bad_options(text, options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        text(b"", "n:int:1", **options)


def bundle(folder, writer):
    for n in range(3):
        with writer(folder / f"part{n}", "n") as out:
            out.process({"n": [2 * n, 2 * n + 1]})
    path = folder / "files.txt"
    path.write_text("6\n\n" + "".join(f" {folder}/part{n}\n" for n in range(3)))
    return path


def test_text_bundles_share_files(tmp_path):
    path = bundle(tmp_path, et.CSVWriter)
    readers = [et.BundleCSVReader(path, 3, "a,b", n, input_schema="n:int:1") for n in (0, 1)]
    assert [ids(reader) for reader in readers] == [[0, 1, 4, 5], [2, 3]]
    assert readers[0].count() == 4
    assert not list(et.BundleCSVReader(path, 3, "a,b,c,d", 3, True, input_schema="n:int:1"))


def test_tfrecord_bundles(tmp_path):
    path = bundle(tmp_path, et.TFRecordWriter)

    def read(*mode):
        return ids(et.BundleTFRecordReader(path, 6, "a,b", 1, *mode, input_schema="n:int:1"), 2)

    assert read(None) == [*range(6)] * 2
    assert set(read(None, True)) == {2, 3}
    assert set(read("WhaleStrategy", True)) == {*range(6)}


def test_examples_keep_every_column(tmp_path):
    path = tmp_path / "out"
    given = {"n": np.int32([1, 2]), "x": np.float32([[0.5, 1], [2, 3]]), "b": [b"\xff", b""]}
    with et.TFRecordWriter(path, "n,x:float:2,b,t:int:1,u:float:1,none") as writer:
        writer.process(given | {"t": ["7", "8"], "u": [1, 2], "none": [[], []]})
    (batch,) = et.TFRecordReader(
        path, 5, False, input_schema="n:int:1,x:float:2,b:str:1,t:int:1,u:float:1"
    )
    assert lists(batch) == {
        "n": [[1], [2]],
        "x": [[0.5, 1], [2, 3]],
        "b": [[b"\xff"], [b""]],
        "t": [[7], [8]],
        "u": [[1], [2]],
    }
    for schema in ("absent:int:1", "x:float:3", "x:float:1", "b:int:1"):
        with pytest.raises(DataError, match="record 1"):
            list(et.TFRecordReader(path, 5, False, input_schema=schema))


def test_written_text(tmp_path):
    given = {"b": ["é".encode()], "x": np.float32([[0.1, 1]]), "e": [[]], "unused": [1]}
    with et.CSVWriter(tmp_path / "out", "x,b,e,m") as writer:
        writer.process(given | {"m": np.array([[[1, 2], [3, 4]]])})
    assert (tmp_path / "out").read_text() == "0.1,1.0\té\t\t1,2;3,4\n"


@pytest.mark.parametrize("bad", [["a\tb"], ["a\n"], [b"\xff"], [1, 2], [None], "a", [["a,b"]]])
def test_unwritable_values_publish_nothing(tmp_path, bad):
    with pytest.raises(DataError), et.CSVWriter(tmp_path / "out", "a,b") as writer:
        writer.process({"a": [1], "b": bad})
    assert not list(tmp_path.iterdir())


def test_process_keeps_empty_edge_cells(text):
    reader = text(b"\tx\n1\t\n2\ty\textra\n", "n:int:1,s:str:1", is_training=True)
    rows = [tuple(reader.process(None).values()) for _ in range(3)]
    assert rows == [("", "x"), ("1", ""), ("2", "y")]
    with pytest.raises(IndexError):
        reader.process(None)


def test_a_failure_stops_its_own_chain_only(text, tmp_path):
    def copy(content):
        rows = queue.Queue(1)
        reader = text(content, "a:str:1,b:str:1", thread_num=2, output_queue=rows)
        with et.CSVWriter(tmp_path / "out", "b,a", rows) as writer:
            reader.start()
            writer.start()

    with pytest.raises(RuntimeError, match="line 2"):
        copy(b"1\t2\nshort\n3\t4\n")
    assert not (tmp_path / "out").exists()
    copy(b"poison_pill\t1\nb\t2\n")
    assert sorted((tmp_path / "out").read_text().splitlines()) == ["1\tpoison_pill", "2\tb"]


def test_a_stage_gathers_items_and_its_failure_stops_the_reader(text):
    class Third(et.Stage):
        def process(self, rows):
            return rows[2]["n"]

    def chain(rows, gathered):
        between = queue.Queue(1)
        reader = text(b"1\n2\n3\n" * rows, "n:int:1", output_queue=between)
        reader.start()
        return reader, Third("third", 1, between, queue.Queue(), gathered)

    assert list(chain(2, 3)[1].results()) == ["3", "3"]
    reader, stage = chain(50, 2)
    with pytest.raises(RuntimeError, match="out of range"):
        list(stage.results())
    with pytest.raises(RuntimeError, match="out of range"):
        reader.wait()


def test_tables(monkeypatch):
    with odps_server() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        url = server.create("t", dict.fromkeys("abc", "string"))
        for n in (0, 1):
            with et.OdpsTableWriter(url, "input_ids,input_mask,segment_ids", n, None) as writer:
                writer.process({"input_ids": [[n, 9]], "input_mask": [b"x"], "segment_ids": [n]})
                assert len(server.rows("t")) == n
        assert server.rows("t").to_pydict() == {
            "a": ["0,9", "1,9"],
            "b": ["x"] * 2,
            "c": ["0", "1"],
        }
        (batch,) = et.OdpsTableReader(
            url, 5, False, slice_id=1, slice_count=2, input_schema="c:int:1,a:int:2"
        )
        assert lists(batch) == {"c": [[1]], "a": [[1, 9]]}
        typed = server.create("u", {"n": "bigint"})
        server.put("u", pa.table({"n": [None, 2**60 + 1]}))
        reader = et.OdpsTableReader(f"{typed},{typed}", 5, False, input_schema="n:int:1")
        assert ids(reader) == [0, 2**60 + 1] * 2
        with pytest.raises(ConfigError, match="absent"):
            list(et.OdpsTableReader(url, 5, False, input_schema="absent:int:1"))


@pytest.mark.slow
def test_imports_neither_beam_nor_tensorflow():
    code = "import sys, recordmill.loaders.easytransfer; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"apache_beam", "tensorflow"} & set(loaded)
