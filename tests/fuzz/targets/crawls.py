"""WARC files, plain text, and the features in a file's metadata."""

import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq

from recordmill.io_connectors import ParquetSink, ParquetSource, TextSource, WarcSource
from recordmill.io_connectors.datasets.hub_card import card_of
from recordmill.io_connectors.datasets.manifest import Manifest, Shard
from recordmill.io_connectors.formats.csv.telling import is_table
from recordmill.schema import describe_schema
from tests.fuzz.inputs import misshapen, mutated, read, size, sometimes, stored, text
from tests.support.crawls import PACKERS, chunked, record, response


def _record(rng):
    body, headers = b"<p>" + text(rng).encode(rng.choice(["utf-8", "utf-16", "gbk"]), "replace"), []
    if rng.random() < 0.3:
        body = sometimes(rng, 0.8, lambda _, own: gzip.compress(own, mtime=0), body)
        headers.append(f"Content-Encoding: {rng.choice(['gzip', 'br', 'deflate', 'zstd', 'x'])}")
    if rng.random() < 0.3:
        body = chunked(body, 1 + size(rng))
        headers.append("Transfer-Encoding: chunked")
    charset = rng.choice(["utf-8", "gb2312", "utf-16be", "iso-2022-jp", "koi8-u", "é", ""])
    body = sometimes(rng, 0.2, mutated, body, [body])
    page = response(body, "a", *headers, media=rng.choice([f"text/html; charset={charset}", None]))
    one = rng.choice([page, page, page, record(body, rng.choice(["request", "conversion"]))])
    return sometimes(rng, 0.3, mutated, one, [page], b"\r\n:0 \xff")


def fuzz_warc(rng, folder):
    content = rng.choice([*PACKERS.values()])([_record(rng) for _ in range(1 + size(rng, 5))])
    path = stored(folder, "in", sometimes(rng, 0.3, mutated, content, [content]))
    options = {
        "max_bad_rows": rng.choice([0, 99, 99]),
        "max_page_bytes": rng.choice([200, 1 << 20]),
    }
    whole = read(WarcSource(path=path, origin=True, **options))
    cut = WarcSource(path=path, origin=True, split_bytes=rng.randrange(100, 2000), **options)
    assert read(cut) == whole


def fuzz_plain_text(rng, folder):
    content = sometimes(rng, 0.6, mutated, text(rng).encode(), [b"\r\n \n"], b'\r\n\0\xc3,"\t')
    is_table(content, rng.random() < 0.5)
    options = {
        "by": rng.choice(["line", "paragraph", "file"]),
        "max_bad_rows": rng.choice([0, 999]),
    }
    options |= {"path": stored(folder, "in", content), "origin": True}
    cut = TextSource(split_bytes=20 + size(rng), **options)
    assert read(TextSource(**options)) == read(cut)


def fuzz_features(rng, folder):
    label = {"names": ["cod", "eel"], "_type": "ClassLabel"}
    sound = {
        "label": label,
        "tags": {"feature": label, "_type": "Sequence"},
        "image": {"mode": "L", "_type": "Image"},
        "box": {"feature": {"kind": label}, "_type": "Sequence"},
    }
    row = {"label": 1, "tags": [0], "image": {"bytes": b"", "path": ""}, "box": {"kind": [1]}}
    for name in "ab":
        about = json.dumps(misshapen(rng, {"info": {"features": sound}})).encode()
        metadata = {"huggingface": sometimes(rng, 0.2, mutated, about, [about])}
        pq.write_table(pa.Table.from_pylist([row], metadata=metadata), folder / name)
    plan = ParquetSource(path=folder).plan()
    facts = {"format": ParquetSink.format, "compression": "none", "rows": 1, "fingerprint": ""}
    facts["shards"] = [Shard(path="a", bytes=1, crc32c="", rows=1)]
    for features in (plan.features, {name: misshapen(rng, one) for name, one in sound.items()}):
        card_of(Manifest(**facts, schema=describe_schema(plan.schema), features=features))
