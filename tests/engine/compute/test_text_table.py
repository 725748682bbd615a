from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from hypothesis import given
from hypothesis import strategies as st

from recordmill.engine.compute._text_table import TextTable

# Few letters make repeats, and texts that differ only in length or past their eighth byte.
TEXTS = st.lists(
    st.none()
    | st.builds(
        str.__add__, st.sampled_from(["", "1234567", "12345678" * 2]), st.text("a\0é", max_size=3)
    ),
    max_size=300,
)


def sliced(texts):
    return pa.array(["ahead", *texts], pa.string())[1:]


def counts_in(table):
    texts, counts, _ = table.entries()
    texts.validate(full=True)
    assert len(texts) == len(set(texts.to_pylist()))
    return dict(zip(texts.to_pylist(), counts.tolist(), strict=True))


@given(st.lists(TEXTS, max_size=3))
def test_counts_agree_with_python(arrays):
    table = TextTable(0)
    table.count(list(map(sliced, arrays)))
    assert counts_in(table) == Counter(t for texts in arrays for t in texts if t is not None)


@given(TEXTS, TEXTS)
def test_a_text_keeps_the_number_of_its_first_row(known, asked):
    table = TextTable(len(known))
    table.number(sliced(known), 5)
    wanted = [known.index(t) + 5 if t is not None and t in known else 0 for t in asked]
    assert table.find(sliced(asked)).tolist() == wanted


def test_growing_loses_nothing_and_keeps_each_hash():
    texts = pa.array([f"{n:0{n % 20}}" for n in range(30_000)])
    grown, roomy = TextTable(0), TextTable(len(texts))
    grown.count([texts, texts[::3]])
    roomy.count([texts])
    assert counts_in(grown) == Counter(texts.to_pylist() + texts[::3].to_pylist())
    one, other = (
        dict(zip(t.to_pylist(), h.tolist(), strict=True))
        for t, _, h in (grown.entries(), roomy.entries())
    )
    assert one == other


def test_neighbours_in_hash_order_spread_over_another_table():
    """Otherwise adding them takes quadratic time."""
    texts = pa.array(map(str, range(10_000)))
    ordered, other = TextTable(0, in_hash_order=True), TextTable(0)
    ordered.count([texts])
    other.add(texts)
    in_order, _, hashes = ordered.entries()
    assert np.median(hashes[:1000]) < 1 << 29
    places = np.flatnonzero(pc.is_in(other.entries()[0], in_order[:1000]))
    assert np.bincount(places // 1000, minlength=10).min() > 50
