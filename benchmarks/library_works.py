"""Steps on text and media, and the rarer formats, beside short scripts on the same libraries."""

import io
import os
import re

from benchmarks.work import Work

GPT2 = "openai-community/gpt2"
_EMAIL, _IP = r"[\w.+-]+@[\w-]+(\.[\w-]+)+", r"\b\d+\.\d+\.\d+\.\d+\b"
_HOST = r"^\w+://([^/:]+)"


def _batches(source, rows=1000):
    import pyarrow.parquet as pq

    return pq.ParquetFile(source).iter_batches(rows, use_threads=False)


def _write(folder, batches):
    import pyarrow.parquet as pq

    first = next(batches := iter(batches))
    with pq.ParquetWriter(f"{folder}/part-0.parquet", first.schema) as writer:
        writer.write(first)
        for batch in batches:
            writer.write(batch)


def _each(folder, source, column, function, into=None):
    """Writes the rows with a function of each value of a column."""

    def changed(batch):
        values = [function(value) for value in batch[column].to_pylist()]
        return batch.drop_columns([] if into else [column]).append_column(into or column, [*values])

    _write(folder, map(changed, _batches(source, 200)))


def _language(folder, source):
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    import py3langid

    _each(folder, source, "text", lambda text: py3langid.classify(text)[0], "language")


def _decontaminate(folder, source, items):
    import pyarrow as pa

    def grams(text):
        words = re.findall(r"\w+", text.lower())
        return zip(*(words[n:] for n in range(13)), strict=False)

    texts = (text for batch in _batches(items) for text in batch["question"].to_pylist())
    known = {gram for text in texts for gram in grams(text)}

    def clean(batch):
        texts = batch["text"].to_pylist()
        return batch.filter(pa.array([known.isdisjoint(grams(text)) for text in texts]))

    _write(folder, map(clean, _batches(source)))


def _chunk(folder, source):
    import pyarrow as pa
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_pretrained(GPT2).compile()
    tokenizers.set_max_threads(1)

    def cut(batch):
        encodings = tokenizer.encode_batch(batch["text"].to_pylist())
        ids = [own.ids for own in encodings]
        pieces = [
            (n, own[at : at + 128]) for n, own in enumerate(ids) for at in range(0, len(own), 128)
        ]
        texts = [tokenizer.decode(own) for _, own in pieces]
        rows = batch.drop_columns(["text"]).take([n for n, _ in pieces])
        return rows.append_column("text", pa.array(texts))

    _write(folder, map(cut, _batches(source)))


def _pack(folder, source):
    import numpy as np
    import pyarrow as pa

    def packs():
        rest = np.empty(0, np.int32)
        for batch in _batches(source, 10_000):
            ids = np.concatenate([rest, batch["input_ids"].flatten().to_numpy()])
            whole, rest = np.split(ids, [len(ids) // 2048 * 2048])
            yield pa.record_batch({"input_ids": pa.FixedSizeListArray.from_arrays(whole, 2048)})

    _write(folder, packs())


def _image(folder, source):
    from PIL import Image, ImageOps

    def resized(content):
        picture = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
        picture.resize((224, 224), Image.Resampling.BILINEAR).save(
            out := io.BytesIO(), "jpeg", quality=95
        )
        return out.getvalue()

    _each(folder, source, "content", resized)


def _audio(folder, source):
    import soundfile
    import soxr

    def resampled(content):
        samples, rate = soundfile.read(io.BytesIO(content), dtype="float32")
        samples = soxr.resample(samples, rate, 16_000)
        soundfile.write(out := io.BytesIO(), samples, 16_000, format="flac")
        return out.getvalue()

    _each(folder, source, "content", resampled)


def _to_iceberg(folder, source):
    import pyarrow.parquet as pq
    from pyiceberg.catalog.sql import SqlCatalog

    catalog = SqlCatalog("c", uri="sqlite:///:memory:", warehouse=f"file://{folder}")
    catalog.create_namespace("n")
    rows = pq.read_table(source)
    codec = {"write.parquet.compression-codec": "snappy"}
    catalog.create_table("n.t", rows.schema, folder, properties=codec).append(rows)


def _to_webdataset(folder, source):
    import webdataset

    with webdataset.TarWriter(f"{folder}/part-0.tar") as writer:
        for batch in _batches(source):
            for row in batch.to_pylist():
                writer.write({"__key__": row.pop("id"), **row})


def _from_webdataset(folder, source):
    import itertools

    import pyarrow as pa
    import webdataset

    samples = webdataset.WebDataset(source, shardshuffle=False)
    rows = ({"__key__": own["__key__"], "txt": own["txt"].decode()} for own in samples)
    groups = iter(lambda: list(itertools.islice(rows, 1000)), [])
    _write(folder, map(pa.RecordBatch.from_pylist, groups))


def _to_array_record(folder, source):
    from array_record.python.array_record_module import ArrayRecordWriter

    writer = ArrayRecordWriter(f"{folder}/part-0.array_record", "group_size:1,zstd:3")
    for batch in _batches(source):
        for text in batch["text"].cast("binary").to_pylist():
            writer.write(text)
    writer.close()


def _from_array_record(folder, source):
    import pyarrow as pa
    from array_record.python.array_record_module import ArrayRecordReader

    reader = ArrayRecordReader(source)
    count = reader.num_records()
    parts = (reader.read(at, min(at + 1000, count)) for at in range(0, count, 1000))
    _write(folder, (pa.record_batch({"record": own}) for own in parts))


def _to_fixed_length(folder, source):
    import numpy as np

    with open(f"{folder}/part-0.bin", "wb") as file:
        for batch in _batches(source, 100_000):
            np.column_stack([column.to_numpy() for column in batch.columns]).tofile(file)


_FIELDS = [{"name": name, "type": "int64"} for name in ("id", "user", "item", "ts")]
_TO_BYTES = [
    {"type": "select", "columns": [{"record": "text"}]},
    {"type": "cast", "columns": {"record": "bytes"}},
]
WORKS = {
    "redact": Work(
        "`redact` of two kinds",
        "pages",
        [{"type": "redact", "kinds": ["email", "ip"]}],
        f"SELECT * REPLACE (regexp_replace(regexp_replace(text, '{_EMAIL}', '[EMAIL]', 'g'), "
        f"'{_IP}', '[IP]', 'g') AS text) FROM {{0}}",
        lambda pl, rows: rows.with_columns(
            pl.col.text.str.replace_all(_EMAIL, "[EMAIL]").str.replace_all(_IP, "[IP]")
        ),
    ),
    "block_urls": Work(
        "`block_urls`",
        "pages hosts",
        [{"type": "block_urls", "against": "input1"}],
        f"FROM {{0}} WHERE regexp_extract(url, '{_HOST}', 1) NOT IN (FROM {{1}})",
        lambda pl, rows, hosts: rows.join(
            hosts, left_on=pl.col.url.str.extract(_HOST), right_on="host", how="anti"
        ),
    ),
    "deduplicate_lines": Work(
        "`deduplicate_lines`",
        "pages",
        [{"type": "deduplicate_lines"}],
        polars=lambda pl, rows: (
            rows.with_columns(pl.col.text.str.split("\n"))
            .explode("text")
            .unique("text", keep="first", maintain_order=True)
            .group_by("id", "url", maintain_order=True)
            .agg(pl.col.text.str.join("\n"))
        ),
        alike="count(*), sum(len(text))",
    ),
    "decontaminate": Work(
        "`decontaminate`",
        "pages questions",
        [{"type": "decontaminate", "against": "input1"}],
        script=("a set of 13-grams", _decontaminate),
    ),
    "language": Work(
        "`language`",
        "few_pages",
        [{"type": "language"}],
        script=("py3langid", _language),
        alike="count(*), count(*) FILTER (language = 'en')",
    ),
    "chunk": Work(
        "`chunk`",
        "pages",
        [{"type": "chunk", "tokenizer": GPT2, "length": 128}],
        script=("tokenizers, cutting anywhere", _chunk),
        alike="count(DISTINCT id), sum(len(text))",
    ),
    "pack": Work(
        "`pack`",
        "token_rows",
        [{"type": "pack", "length": 2048}],
        script=("NumPy", _pack),
        alike="count(*), avg(list_avg(input_ids))",
    ),
    "image": Work(
        "`image`, resized",
        "photos",
        [{"type": "image", "resize": [224, 224]}],
        script=("Pillow", _image),
        alike="count(*), sum(octet_length(content))",
    ),
    "audio": Work(
        "`audio`, resampled",
        "clips",
        [{"type": "audio", "sample_rate": 16_000}],
        script=("soundfile and soxr", _audio),
        alike="count(*), sum(octet_length(content))",
    ),
    "read_files": Work(
        "`read_files`",
        "photo_files",
        [{"type": "select", "columns": "content"}],
        "SELECT content FROM read_blob({0})",
    ),
    "read_text": Work("`read_text`", "lines", [], polars=lambda pl, rows: rows),
    "read_arrow": Work("`read_arrow`", "orders_arrow", [], polars=lambda pl, rows: rows),
    "read_delta": Work("`read_delta`", "orders_delta", [], polars=lambda pl, rows: rows),
    "read_webdataset": Work(
        "`read_webdataset`", "pages_tar", [], script=("webdataset", _from_webdataset)
    ),
    "read_array_record": Work(
        "`read_array_record`",
        "pages_array_record",
        [],
        script=("array-record", _from_array_record),
        read=(("record", "raw"),),
    ),
    "write_arrow": Work("`write_arrow`", "orders", [], polars=lambda pl, rows: rows, to="arrow"),
    "write_delta": Work("`write_delta`", "orders", [], polars=lambda pl, rows: rows, to="delta"),
    "write_iceberg": Work(
        "`write_iceberg`", "orders", [], script=("pyiceberg", _to_iceberg), to="iceberg"
    ),
    "write_webdataset": Work(
        "`write_webdataset`",
        "pages",
        [],
        script=("webdataset", _to_webdataset),
        to="webdataset",
        write=(("key", "id"),),
        read_back=(("key", "id"), ("schema", {"url": "string", "text": "string"})),
    ),
    "write_array_record": Work(
        "`write_array_record`",
        "pages",
        _TO_BYTES,
        script=("array-record", _to_array_record),
        to="array_record",
        write=(("record", "raw"),),
        read_back=(("record", "raw"),),
    ),
    "write_fixed_length": Work(
        "`write_fixed_length`",
        "numbers",
        [],
        script=("NumPy", _to_fixed_length),
        to="fixed_length",
        read_back=(("fields", _FIELDS), ("record_bytes", 32)),
    ),
}
