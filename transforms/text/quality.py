"""`TextQuality`: drops documents by the rules of Gopher, C4 and FineWeb."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic
from numpy.typing import NDArray

from recordmill.engine.compute.batch import Batch
from recordmill.engine.compute.fields import FieldPath, find_field, with_replaced
from recordmill.engine.logical.bound_step import BoundStep, StepResources, reading
from recordmill.engine.logical.step import step
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.task import TaskContext
from recordmill.errors import ConfigError, suggestion
from recordmill.options import ONE_OR_MORE, Location
from recordmill.transforms.rows.dropping import DroppingStep, Verdicts
from recordmill.transforms.rows.row_step import in_place
from recordmill.transforms.text import characters
from recordmill.transforms.text._quality import Documents
from recordmill.transforms.text.columns import DocumentField, text_bytes, text_field
from recordmill.transforms.text.other_languages import (
    CODE,
    ENGLISH,
    UNKNOWN,
    WITHOUT_FULL_STOPS,
    in_other_language,
    known_as,
    stop_words_of,
)
from recordmill.transforms.text.quality_rules import (
    IN_OTHER_LANGUAGES,
    ON_FULL_STOPS,
    RULES,
    RuleSet,
    settings_of,
)

_ALWAYS = ["max_bytes", "empty"]


@step
class TextQuality(DroppingStep):
    """Drops each document that breaks a quality rule. docs/text.md lists the rules."""

    _wire_name = "TextQuality"
    _later_options = ("language",)

    text: str = "text"
    """The column of documents or conversations. By default `text`, or else `messages`."""
    rules: Annotated[list[RuleSet], pydantic.Field(min_length=1), ONE_OR_MORE] = field(
        default_factory=lambda: ["gopher", "gopher_repetition"]
    )
    """The sets to apply, in this order: `gopher`, `gopher_repetition`, `c4`, `fineweb`. By default
    the first two. `c4` also removes lines from the documents that stay."""
    set: dict[str, pydantic.StrictBool | float | list[str] | None] | None = None
    """Other limits, by rule, as in `{min_words: 20}`. Null switches a rule off."""
    language: str | None = None
    """A code such as `de`, or a column of codes. Rules on words then suit each document's
    language. By default, English is told from all others by a guess."""
    dropped: Location | None = None
    """A folder for the dropped rows, as Parquet with the first broken rule as `reason`."""

    def __post_init__(self) -> None:
        settings_of(self.rules, self.set or {})

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        sets, path = list(dict.fromkeys(self.rules)), DocumentField.of(inputs[0], self.text)
        if path.is_chat and "c4" in sets:
            raise ConfigError("`c4` rewrites pages, and cannot take conversations.", key="rules")
        reasons = [*_ALWAYS, *(rule.name for name in sets for rule in RULES[name])]
        given = self.set or {}
        is_any_language = "gopher" in sets and "stop_words" not in given
        widened = {
            k: v for k, v in IN_OTHER_LANGUAGES.items() if is_any_language and k not in given
        }
        language = self._language(inputs[0])
        columns = [path.column, *([language.column] if isinstance(language, FieldPath) else [])]

        def build(context: BuildContext, builder: PlanBuilder) -> dict[str, PlanBuilder]:
            def judge(verdicts: Verdicts) -> PlanBuilder:
                settings = settings_of(sets, given)
                judging = _Judge(path, sets, settings, widened, verdicts, language, tuple(given))
                return builder.map_batches(
                    judging, verdicts.schema, sees_every_row=bool(self.dropped)
                )

            return self._dropping(reasons, judge, builder)

        return BoundStep(
            schema=self._schemas(inputs[0]),
            reads=[reading(columns)],
            columns=in_place([path.column] if "c4" in sets else [], kind="rearranged"),
            # Prose in other languages was dropped.
            revision=2 if widened else 1,
            resources=StepResources(is_costly=True),
            build=build,
        )

    def _language(self, schema: pa.Schema) -> FieldPath | str:
        if self.language is None:
            return UNKNOWN
        is_column = bool(find_field(schema, self.language))
        if is_column and self.language == "id":
            reason = "`id` is both a column and Indonesian. Write `ind`, or rename the column."
            raise ConfigError(reason, key="language")
        if not is_column and CODE.fullmatch(self.language):
            return known_as(self.language)
        if not is_column:
            hint = suggestion(self.language, schema.names)
            raise ConfigError(f"should be a code such as `de`, or a column. {hint}", key="language")
        return text_field(schema, self.language, "language")


def _documents(texts: pa.Array, wanted: NDArray[np.bool_]) -> Documents:
    return Documents(*text_bytes(texts), wanted.view(np.uint8), characters.classes())


@dataclass(frozen=True)
class _Judge:
    path: DocumentField
    sets: Sequence[str]
    settings: Mapping[str, Any]
    widened: Mapping[str, float]
    """The limits that hold instead in other languages than English."""
    verdicts: Verdicts
    language: FieldPath | str = UNKNOWN
    given: Sequence[str] = ()
    """The settings that the user chose, which hold in every language."""

    def __call__(self, rows: Batch, context: TaskContext) -> Batch:
        texts = given = self.path.values(rows.data)
        codes = np.zeros(rows.size, np.uint8)

        def drop(reason: str, broken: NDArray[np.bool_]) -> None:
            codes[broken & (codes == 0)] = 1 + self.verdicts.reasons.index(reason)

        drop("max_bytes", np.diff(text_bytes(texts)[1]) > self.settings["max_bytes"])
        blank, unspaced = _documents(texts, codes == 0).survey()
        drop("empty", blank)
        languages = self._languages(rows)
        is_unknown = languages.get(UNKNOWN, np.zeros(rows.size, bool))
        for name in self.sets:
            measures, texts = self._measured(name, texts, codes == 0, languages)
            for rule in RULES[name]:
                broken = rule.is_broken(measures, self.settings[rule.name])
                for language, own in languages.items():
                    if (limit := self._limit_in(language, rule.name)) is not None:
                        broken[own] = rule.is_broken(measures[own], limit)
                if rule.name in self.widened:
                    limit = self.widened[rule.name]
                    doubted = broken & (codes == 0) & ~unspaced & ~rule.is_broken(measures, limit)
                    doubted &= is_unknown
                    if doubted.any():
                        broken[doubted] = ~in_other_language(texts.filter(doubted))
                drop(rule.name, broken & ~unspaced if rule.needs_spaces else broken)
            if name == "c4":
                drop("empty", np.diff(text_bytes(texts)[1]) == 0)
        _warn_of_unspaced(int(unspaced.sum()), int((unspaced & (codes > 0)).sum()), context)
        if texts is not given:
            cleaned = pc.if_else(codes == 0, texts, given)
            context.count("rows_changed", pc.sum(pc.not_equal(cleaned, given)).as_py() or 0)
            rows = with_replaced(rows, rows.data.schema, {self.path.path: cleaned})
        return self.verdicts.apply(rows, codes, context)

    def _languages(self, rows: Batch) -> dict[str, NDArray[np.bool_]]:
        """The rows of each."""
        if isinstance(self.language, str):
            return {self.language: np.ones(rows.size, bool)}
        codes = self.language.values(rows.data).fill_null("").dictionary_encode()
        known = np.array([known_as(code) for code in codes.dictionary.to_pylist()], str)
        return {str(one): (known == one)[codes.indices.to_numpy()] for one in np.unique(known)}

    def _limit_in(self, language: str, rule: str) -> float | None:
        """If it is not the usual one."""
        if language in (UNKNOWN, ENGLISH) or rule in self.given:
            return None
        if rule == "min_stop_words" and (stop_words_of(language) or "stop_words" in self.given):
            return None
        waived = ON_FULL_STOPS if language in WITHOUT_FULL_STOPS else {}
        return (IN_OTHER_LANGUAGES | waived).get(rule)

    def _gopher(self, texts: pa.Array, wanted: NDArray[np.bool_], language: str) -> Any:
        own = [] if "stop_words" in self.given else stop_words_of(language)
        words = pa.array(own or self.settings["stop_words"], pa.string()).unique()
        stop_words = _documents(words, np.ones(len(words), bool)).word_hashes()
        return _documents(texts, wanted).gopher(stop_words)

    def _measured(
        self,
        name: str,
        texts: pa.Array,
        wanted: NDArray[np.bool_],
        languages: Mapping[str, NDArray[np.bool_]],
    ) -> tuple[NDArray[np.float64], pa.Array]:
        if name == "gopher":
            # Each is NaN in the other languages' rows.
            each = [self._gopher(texts, wanted & own, one) for one, own in languages.items()]
            return np.fmax.reduce(each or [self._gopher(texts, wanted, UNKNOWN)]), texts
        documents, settings = _documents(texts, wanted), self.settings
        if name == "gopher_repetition":
            return documents.gopher_repetition(), texts
        if name == "fineweb":
            return documents.fineweb(settings["short_line_length"]), texts
        measures, data, offsets = documents.c4(
            settings["min_line_words"],
            settings["max_word_length"],
            settings["remove_citations"],
            settings["require_end_punctuation"],
            settings["remove_javascript_lines"],
            settings["remove_policy_lines"],
        )
        buffers = pa.py_buffer(offsets), pa.py_buffer(data)
        return measures, pa.StringArray.from_buffers(len(texts), *buffers)


def _warn_of_unspaced(found: int, dropped: int, context: TaskContext) -> None:
    context.count("rows_without_spaces", found)
    context.warn(
        f"step '{context.label}' met {{count}} document(s) in a script without spaces, such as "
        "Chinese or Japanese. Their words are estimated, and the rules on word length, letters "
        "and stop words pass over them.",
        found,
    )
    context.warn(
        f"step '{context.label}' dropped {{count}} document(s) without spaces by its other rules, "
        "which were tuned on English.",
        dropped,
    )
