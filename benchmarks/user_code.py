"""A user's function that loops in Python, and so holds the GIL."""

import pyarrow as pa

_ROUNDS = 40


def count_vowels(batch):
    texts = [" ".join(turn["content"] for turn in chat) for chat in batch["messages"].to_pylist()]
    counts = [sum(letter in "aeiou" for _ in range(_ROUNDS) for letter in text) for text in texts]
    return batch.append_column("vowels", pa.array(counts, pa.int64()))
