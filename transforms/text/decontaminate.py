"""`Decontaminate`: drops documents that quote an evaluation set."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic
from numpy.typing import NDArray

from recordmill.batches import distinct, list_items, list_offsets, map_entries
from recordmill.engine.compute.batch import Batch
from recordmill.engine.compute.fields import FieldPath, columns_of, match_fields
from recordmill.engine.logical.bound_step import BoundStep, StepResources, reading
from recordmill.engine.logical.step import KEEPS_SOME, RowFacts, step
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors import storage
from recordmill.options import Location, Names, StepName
from recordmill.randomness import Hashes
from recordmill.schema import is_json, is_list, parts, type_name
from recordmill.transforms.rows.dropping import REASON, DroppingStep, Verdicts
from recordmill.transforms.text.columns import DocumentField, grams_of, text_bytes

# Every worker process holds them, at up to 16 bytes each.
_MOST_GRAMS = 30_000_000


@step
class Decontaminate(DroppingStep):
    """Drops each document that shares a run of words with an item of an evaluation set."""

    _wire_name = "Decontaminate"
    _later_options = ("short_items", "min_words")
    _explanations = (REASON, "match")

    text: str = "text"
    """The column of documents or conversations. By default `text`, or else `messages`."""
    against: StepName | None = None
    """The step that gives the items. In Python, pass its rows as the second input."""
    against_columns: Names | None = None
    """Its columns to look for, each by itself. By default all with text, even in lists."""
    ngram: Annotated[int, pydantic.Field(ge=1, le=128)] = 13
    """How many words in a row must be equal. Case, accents and punctuation do not count."""
    min_words: Annotated[int, pydantic.Field(ge=1, le=128)] = 8
    """A text of fewer than `ngram` words is looked for whole, if it has at least this many."""
    short_items: Literal["error", "skip"] = "error"
    """What happens to an item whose texts are all too short for both `ngram` and `min_words`."""
    dropped: Location | None = None
    """A folder for the dropped rows, as Parquet with `reason` and the first `match`."""

    @property
    def _rows(self) -> RowFacts:
        return replace(KEEPS_SOME, whole_inputs=(1,))

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        path = DocumentField.of(inputs[0], self.text, with_system=True)
        columns = self._items(*inputs)
        min_words, skips_short = min(self.min_words, self.ngram), self.short_items == "skip"
        save = functools.partial(_save_grams, columns, self.ngram, min_words, skips_short)

        def build(
            _: BuildContext, builder: PlanBuilder, items: PlanBuilder
        ) -> dict[str, PlanBuilder]:
            known = items.broadcast(save, _load_grams)

            def judge(verdicts: Verdicts) -> PlanBuilder:
                judging = functools.partial(_judged, path, self.ngram, min_words, verdicts)
                whole = bool(self.dropped)
                return builder.map_batches(
                    judging, verdicts.schema, using=known, sees_every_row=whole
                )

            return self._dropping(["contaminated"], judge, builder)

        reads = [reading([path.column]), reading(columns_of(columns))]
        return BoundStep(
            schema=self._schemas(inputs[0]),
            reads=reads,
            revision=2 if min_words < self.ngram else 1,
            resources=StepResources(is_costly=True),
            build=build,
        )

    def _items(self, *inputs: pa.Schema) -> list[FieldPath]:
        if len(inputs) != 2:
            raise ConfigError("this key is required.", key="against")
        schema, key = inputs[1], "against_columns"
        paths = match_fields(schema, self.against_columns or schema.names, key)
        texts = [path for path in paths if _holds_text(path.field(schema).type)]
        if other := [path for path in paths if path not in texts and self.against_columns]:
            kind = type_name(other[0].field(schema).type)
            raise ConfigError(f"column '{other[0]}' is {kind}. Cast it to string.", key=key)
        if not texts:
            raise ConfigError("its rows have no column of text.", key="against")
        return texts


def _holds_text(kind: pa.DataType) -> bool:
    return any(part == pa.string() or is_json(part) for part in parts(kind))


def _texts_in(column: pa.Array, rows: NDArray[Any]) -> Iterator[tuple[pa.Array, NDArray[Any]]]:
    """The texts at any depth, each with its row."""
    kind = column.type
    if kind == pa.string():
        yield column, rows
    elif is_json(kind):
        yield pc.replace_substring_regex(column.storage.cast(pa.string()), r"\\[nrt]", " "), rows
    elif pa.types.is_struct(kind):
        for field in column.flatten():
            yield from _texts_in(field, rows)
    elif is_list(kind) or pa.types.is_map(kind):
        lists = map_entries(column) if pa.types.is_map(kind) else column
        yield from _texts_in(list_items(lists), rows.repeat(np.diff(list_offsets(lists))))


def _whole_hashes(texts: pa.Array, words: NDArray[np.int64], lengths: range) -> Iterator[Hashes]:
    """What `Grams.first_matches` needs to find the texts that have one of these lengths."""
    for length in np.intersect1d(words, lengths).tolist():
        alike = texts.filter(words == length)
        yield grams_of(alike, length).hashes()[0]
        yield ~grams_of(alike, lengths.start).hashes()[0].reshape(len(alike), -1)[:, -1]


def _save_grams(
    columns: Sequence[FieldPath],
    ngram: int,
    min_words: int,
    skips_short: bool,
    items: Partition,
    context: TaskContext,
    path: str,
) -> None:
    grams, wholes = [np.empty(0, np.uint64)], [np.empty(0, np.uint64)]
    count = short = 0
    for rows in items:
        context.count("items", rows.size)
        most_words = np.zeros(rows.size, np.int64)
        for column in columns:
            for texts, owners in _texts_in(column.values(rows.data), np.arange(rows.size)):
                hashes, words = grams_of(texts, ngram).hashes()
                grams.append(distinct(hashes))
                added = list(map(np.unique, _whole_hashes(texts, words, range(min_words, ngram))))
                wholes += added
                count += len(grams[-1]) + sum(map(len, added))
                np.maximum.at(most_words, owners, words)
                context.warn(
                    f"step '{context.label}' cannot look for {{count}} text(s) of '{column}', "
                    f"which have fewer than {min_words} words. Lower `min_words`, or join columns "
                    "with `derive`.",
                    int(((words > 0) & (words < min_words)).sum()),
                )
        short += int(((most_words > 0) & (most_words < min_words)).sum())
        if count > _MOST_GRAMS:
            raise DataError(
                f"step '{context.label}' was given more than {_MOST_GRAMS:,} runs of words to look "
                "for. Name fewer `against_columns`, or use one step for each evaluation set."
            )
    if (short or not count) and not skips_short:
        which = f"{short:,} item(s) have no" if short else "no item has a"
        raise DataError(
            f"step '{context.label}': {which} text of {min_words} words to look for, so their "
            "copies would stay. Lower `min_words`, join columns with `derive`, or set "
            "`short_items: skip`."
        )
    if not count:
        context.warn(f"step '{context.label}' has nothing to look for, and so drops no document.")
    sets = [distinct(*hashes) for hashes in (grams, wholes)]
    stored = np.concatenate([np.array([len(sets[0])], np.uint64), *sets], dtype="<u8")
    storage.write_bytes(path, stored.tobytes())


class _HashSet(NamedTuple):
    hashes: Hashes
    starts: NDArray[np.int64]
    shift: int


class _Known(NamedTuple):
    grams: _HashSet
    wholes: _HashSet | None


def _load_grams(path: str) -> _Known:
    stored = np.frombuffer(storage.read_bytes(path), "<u8")
    grams, wholes = np.split(stored[1:], [int(stored[0])])
    return _Known(_indexed(grams), _indexed(wholes) if len(wholes) else None)


def _indexed(hashes: Hashes) -> _HashSet:
    # Where most slots are empty, the search's branch is easy to predict.
    shift = 64 - max(1, min(len(hashes).bit_length() + 3, 24))
    counts = np.bincount((hashes >> np.uint64(shift)).view(np.int64), minlength=1 << (64 - shift))
    return _HashSet(hashes, np.concatenate([[0], counts.cumsum(out=counts)]), shift)


def _judged(
    path: DocumentField,
    ngram: int,
    min_words: int,
    verdicts: Verdicts,
    rows: Batch,
    context: TaskContext,
    side: _Known,
) -> Batch:
    texts = path.values(rows.data)
    spans = grams_of(texts, ngram).first_matches(side.grams, side.wholes, min_words)
    buffers = pa.py_buffer(spans), pa.py_buffer(text_bytes(texts)[0])
    with_gaps = pa.StringArray.from_buffers(len(spans) - 1, *buffers)
    codes = (spans[::2] != spans[1::2]).view(np.uint8)
    return verdicts.apply(rows, codes, context, match=with_gaps.take(np.arange(0, len(spans), 2)))
