"""Each ready-made job's sample, and the parameters that point the job at it."""

from __future__ import annotations

from collections.abc import Callable
from random import Random
from typing import NamedTuple

from recordmill.cli.samples import clicks, clips, crawl, pictures, ratings, shop, text, trips
from recordmill.cli.samples.embedding_model import toy_model
from recordmill.cli.samples.files import Files, below
from recordmill.cli.samples.tokenizer import toy_tokenizer

FOLDER = "sample"


class Sample(NamedTuple):
    files: Files
    params: dict[str, str | float]


def _sample(files: Files, paths: dict[str, str], **others: str | float) -> Sample:
    if "tokenizer" in paths:
        files = files | below(paths["tokenizer"], toy_tokenizer())
    placed = {name: f"{FOLDER}/{path}" for name, path in paths.items()}
    return Sample(below(FOLDER, files), {**placed, **others})


def _file(files: Files, **others: str | float) -> Sample:
    (name,) = files
    return _sample(files, {"input": name}, **others)


def _folder(name: str, files: Files, **others: str | float) -> Sample:
    return _sample(below(name, files), {"input": name}, **others)


_TOKENIZER = {"tokenizer": "tokenizer"}
_SOURCES = {"web": "web.jsonl.gz", "other": "other.jsonl.gz", "evals": "evals.jsonl"} | _TOKENIZER
_IDX = {"images": "images-idx3-ubyte.gz", "labels": "labels-idx1-ubyte.gz"}
_CHURN_DATES = {"first": "2026-04-01", "last": "2026-12-01", "test_from": "2026-10-01"}

SAMPLES: dict[str, Callable[[], Sample]] = {
    "chat_sft": lambda: _sample(text.chats(Random(0)), {"input": "chats.json"} | _TOKENIZER),
    "churn": lambda: _folder("orders", shop.orders(), **_CHURN_DATES),
    "cifar10": lambda: _file(pictures.cifar_batch()),
    "crawl": lambda: _sample(
        crawl.files(Random(0)), {"input": "pages.warc.gz", "blocklist": "hosts.txt"} | _TOKENIZER
    ),
    "criteo": lambda: _file(clicks.criteo_log()),
    "csv_to_tfrecord": lambda: _file(trips.csv_file()),
    "daily_clicks": lambda: _folder("logs", clicks.daily_logs(), day="2026-03-01"),
    "daily_table": lambda: _sample(
        below("table", trips.delta_table()), {"table": "table"}, day="2026-01-31"
    ),
    "forecast": lambda: _file(shop.sales(), test_from="2026-11-01"),
    "glue": lambda: _sample(text.sentence_pairs(Random(0)), {"input": "pairs.tsv"} | _TOKENIZER),
    "image_captions": lambda: _folder("pictures", pictures.captioned(Random(0))),
    "image_folder": lambda: _folder("classes", pictures.by_class()),
    "mnist": lambda: _sample(pictures.idx_files(), _IDX),
    "movielens": lambda: _folder("movielens", ratings.dat_files()),
    "movielens_csv": lambda: _folder("movielens_csv", ratings.csv_files()),
    "preferences": lambda: _sample(
        text.preferences(Random(0)), {"input": "pairs.jsonl"} | _TOKENIZER
    ),
    "next_item": lambda: _file(shop.views()),
    "pretrain": lambda: _sample(text.pages(Random(0)), _SOURCES),
    "pretrain_packed": lambda: _sample(text.pages(Random(0)), _SOURCES),
    "reshard": lambda: _file(trips.tfrecord_file(), shards=3),
    "retrieval": lambda: _sample(
        text.articles(Random(0)) | below("model", toy_model(Random(0))),
        {"input": "articles.jsonl", "model": "model"},
        length=64,
        overlap=8,
        similarity=0.99,
    ),
    "speech": lambda: _folder("clips", clips.transcribed()),
    "tfrecord_to_csv": lambda: _file(trips.tfrecord_file()),
    "two_tower": lambda: _folder("purchases", shop.purchases(), test_from="2026-11-01"),
}
