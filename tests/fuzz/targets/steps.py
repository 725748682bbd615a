"""The kernels of the steps that are not about text, each against plain Python."""

import bisect
import collections

import numpy as np
import pyarrow as pa

from recordmill.transforms.packing._best_fit import best_fit
from recordmill.transforms.relational import _draws, _windows, growth
from recordmill.transforms.rows.columns import _filled
from tests.fuzz.inputs import column, size, text


def _words(values):
    return np.array(list(values), np.int64)


def fuzz_packing(rng, folder):
    room = 1 + size(rng, 5000)
    lengths = sorted((rng.randint(1, room) for _ in range(size(rng, 300))), reverse=True)
    filled = collections.Counter()
    for pack, length in zip(best_fit(_words(lengths), room).tolist(), lengths, strict=True):
        filled[pack] += length
    assert max(filled.values(), default=0) <= room


def fuzz_windows(rng, folder):
    values = [rng.randrange(-9, 9) for _ in range(size(rng, 300))]
    spans = [sorted(rng.choices(range(len(values) + 1), k=2)) for _ in range(size(rng))]
    spans = sorted(spans) if rng.random() < 0.5 else spans
    ends = [_words(own[side] for own in spans) for side in (0, 1)]
    assert _windows.positions(*ends).tolist() == [n for own in spans for n in range(*own)]
    for kind in (np.int64, np.float64):
        sums = _windows.fold(np.array(values, kind), *ends, False)
        assert sums.tolist() == [sum(values[slice(*own)]) for own in spans]
    least = _windows.fold(_words(values), *ends, True)
    assert least.tolist() == [min(values[slice(*own)], default=2**63 - 1) for own in spans]
    values.sort()
    targets, past = [rng.randrange(-10, 10) for _ in spans], rng.random() < 0.5
    search = bisect.bisect_right if past else bisect.bisect_left
    wanted = [search(values, target, *own) for target, own in zip(targets, spans, strict=True)]
    assert _windows.search(_words(values), *ends, _words(targets), past).tolist() == wanted


def fuzz_draws(rng, folder):
    weights = _words(rng.choice([1, 1, 9, 2**40]) for _ in range(size(rng)))
    spans = [range(*sorted(rng.choices(range(len(weights) + 1), k=2))) for _ in range(size(rng, 9))]
    runs = [sorted(rng.sample(span, size(rng, len(span)))) for span in spans]
    limits = _words(span.start for span in spans), _words(span.stop for span in spans)
    excluded, edges = _words(n for own in runs for n in own), growth.totals(_words(map(len, runs)))
    before, count = growth.totals(weights[excluded]).view(np.uint64), 1 + size(rng)
    seeds = np.array([rng.getrandbits(64) for _ in runs], np.uint64)
    drawn, chances, counts = _draws.draw(
        growth.totals(weights), excluded, before, edges[:-1], edges[1:], *limits, seeds, count
    )
    assert ((chances > 0) & (chances <= 1)).all()
    for own, span, seen in zip(np.split(drawn, counts.cumsum())[:-1], spans, runs, strict=True):
        allowed = set(span) - set(seen)
        assert set(own.tolist()) <= allowed and len(set(own.tolist())) == min(count, len(allowed))


def fuzz_nulls(rng, folder):
    texts = column(rng, lambda rng: text(rng)[:9], pa.string(), nulls=0.5)
    if rng.random() < 0.5:
        # Nulls whose places hold bytes.
        valid = pa.py_buffer(rng.randbytes(-(-(texts.offset + len(texts)) // 8)))
        texts = pa.Array.from_buffers(
            texts.type, len(texts), [valid, *texts.buffers()[1:]], -1, texts.offset
        )
    assert _filled(texts, pa.scalar("")).to_pylist() == [own or "" for own in texts.to_pylist()]
