"""Quality rules, runs of words, clusters of duplicates and token ids."""

import functools
import json

import numpy as np
import pyarrow as pa

from recordmill.transforms.text import _clusters, _markup
from recordmill.transforms.text.batch_tokenizer import BatchTokenizer
from recordmill.transforms.text.columns import grams_of
from recordmill.transforms.text.quality import _documents, _Judge
from recordmill.transforms.text.quality_rules import RULES, settings_of
from recordmill.transforms.text.token_layout import Layout
from tests.fuzz.inputs import column, size, text


def _texts(rng):
    # Alone in its buffer, a text has a guarded end.
    return column(rng, text, pa.string(), rng.choice([0, 1, 1, 1, 5]))


def fuzz_quality(rng, folder):
    texts, settings = _texts(rng), dict(settings_of(list(RULES), {}))
    for name, value in settings.items():
        if isinstance(value, bool):
            settings[name] = rng.random() < 0.5
    settings |= {"min_line_words": size(rng, 5), "stop_words": [text(rng)[:5], "the"]}
    wanted = np.array([rng.random() < 0.9 for _ in texts], bool)
    _documents(texts, wanted).survey()
    for name in RULES:
        _, cleaned = _Judge(None, [name], settings, {}, None)._measured(name, texts, wanted, {})
        cleaned.validate(full=True)
        assert len(cleaned) == len(texts)


def fuzz_markup(rng, folder):
    names = "a b br div font li option p script span svg table td tr".split()
    marks = ["<", "</", ">", "/>", "<!--", "-->", ' x="', '"', "='", " ", text(rng)[:3]]
    tags = [f"<{end}{name}>" for name in names for end in ("", "", "/")]
    page = "".join(rng.choices(names + marks * 2 + tags, k=size(rng))).encode()
    most = 1 + size(rng, 20)
    depth, elements, _, options = _markup.measure(page, most, size(rng))
    assert depth <= min(most + 1, elements) and options <= page.count(b"<option")


def _hash_set(rng, hashes):
    known, bits = np.unique(hashes), rng.randrange(1, 9)
    index = np.searchsorted(known >> np.uint64(64 - bits), np.arange(2**bits + 1, dtype=np.uint64))
    return known, index, 64 - bits


def fuzz_grams(rng, folder):
    texts, words = _texts(rng), 1 + size(rng, 14)
    hashes, counts = grams_of(texts, words).hashes()
    assert len(hashes) == np.maximum(counts - words + 1, 0).sum()
    spans = grams_of(texts, words).first_matches(_hash_set(rng, hashes))
    assert (spans[::2] != spans[1::2]).tolist() == (counts >= words).tolist()
    short = _hash_set(rng, np.concatenate([hashes, ~hashes]))
    longer = grams_of(texts, words + 1 + size(rng, 14))
    assert longer.first_matches(_hash_set(rng, hashes[:0]), short, words).tolist() == spans.tolist()
    rows, keys = grams_of(texts, words).bands(1 + size(rng, 20), 1 + size(rng, 17))
    assert set(rows.tolist()) <= set(range(len(texts))) and len(keys) == 2


def fuzz_clusters(rng, folder):
    members = [rng.getrandbits(rng.choice([4, 63])) for _ in range(1 + size(rng))]
    links = np.array([rng.choices(members, k=2) for _ in range(1 + size(rng))], np.uint64)
    table = np.zeros((1 + 5 * len(links) // 2, 2), np.uint64)
    _clusters.link(table, *map(np.ascontiguousarray, links.T))
    clusters = []
    for pair in map(set, links.tolist()):
        joined = pair.union(*(own for own in clusters if own & pair))
        clusters = [*(own for own in clusters if not own & pair), joined]
    roots = {own - 1 for slot, (own, parent) in enumerate(table.tolist()) if own and parent == slot}
    assert roots == set(map(min, clusters))


@functools.cache
def _tokenizer():
    vocabulary = {own: n for n, own in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "the", "a"])}
    content = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {"type": "BertProcessing", "sep": ["[SEP]", 3], "cls": ["[CLS]", 2]},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "[UNK]"},
    }
    return BatchTokenizer(json.dumps(content).encode())


def fuzz_tokens(rng, folder):
    rows, limit, sides = rng.randrange(1, 5), rng.choice([None, 4 + size(rng)]), ["left", "right"]
    texts = [column(rng, text, pa.string(), rows, nulls=0) for _ in range(rng.randrange(1, 3))]
    layout = Layout(rng.choice(sides), rng.choice(sides), only_ids=rng.random() < 0.3)
    ids = _tokenizer().encode(texts, limit, rng.choice([None, limit]), 0, layout).lists[0]
    for row in ids.to_pylist():
        assert (row.count(2), row.count(3)) == (1, len(texts)) and len(row) <= (limit or len(row))
