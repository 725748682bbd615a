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
from recordmill.engine.compute.fields import with_replaced
from recordmill.engine.logical.bound_step import BoundStep, StepResources, reading
from recordmill.engine.logical.step import step
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.task import TaskContext
from recordmill.errors import ConfigError
from recordmill.options import ONE_OR_MORE, Location
from recordmill.transforms.rows.dropping import DroppingStep, Verdicts
from recordmill.transforms.rows.row_step import in_place
from recordmill.transforms.text import characters
from recordmill.transforms.text._quality import Documents
from recordmill.transforms.text.columns import DocumentField, text_bytes
from recordmill.transforms.text.other_languages import in_other_language
from recordmill.transforms.text.quality_rules import IN_OTHER_LANGUAGES, RULES, RuleSet, settings_of

_ALWAYS = ["max_bytes", "empty"]


@step
class TextQuality(DroppingStep):
    """Drops each document that breaks a quality rule. docs/text.md lists the rules."""

    _wire_name = "TextQuality"

    text: str = "text"
    """The column of documents or conversations. By default `text`, or else `messages`."""
    rules: Annotated[list[RuleSet], pydantic.Field(min_length=1), ONE_OR_MORE] = field(
        default_factory=lambda: ["gopher", "gopher_repetition"]
    )
    """The sets to apply, in this order: `gopher`, `gopher_repetition`, `c4`, `fineweb`. By default
    the first two. `c4` also removes lines from the documents that stay."""
    set: dict[str, pydantic.StrictBool | float | list[str] | None] | None = None
    """Other limits, by rule, as in `{min_words: 20}`. Null switches a rule off."""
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

        def build(context: BuildContext, builder: PlanBuilder) -> dict[str, PlanBuilder]:
            def judge(verdicts: Verdicts) -> PlanBuilder:
                judging = _Judge(path, sets, settings_of(sets, self.set or {}), widened, verdicts)
                return builder.map_batches(
                    judging, verdicts.schema, sees_every_row=bool(self.dropped)
                )

            return self._dropping(reasons, judge, builder)

        return BoundStep(
            schema=self._schemas(inputs[0]),
            reads=[reading([path.column])],
            columns=in_place([path.column] if "c4" in sets else [], kind="rearranged"),
            # Prose in other languages was dropped.
            revision=2 if widened else 1,
            resources=StepResources(is_costly=True),
            build=build,
        )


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

    def __call__(self, rows: Batch, context: TaskContext) -> Batch:
        texts = given = self.path.values(rows.data)
        codes = np.zeros(rows.size, np.uint8)

        def drop(reason: str, broken: NDArray[np.bool_]) -> None:
            codes[broken & (codes == 0)] = 1 + self.verdicts.reasons.index(reason)

        drop("max_bytes", np.diff(text_bytes(texts)[1]) > self.settings["max_bytes"])
        blank, unspaced = _documents(texts, codes == 0).survey()
        drop("empty", blank)
        for name in self.sets:
            measures, texts = self._measured(name, texts, codes == 0)
            for rule in RULES[name]:
                broken = rule.is_broken(measures, self.settings[rule.name])
                if rule.name in self.widened:
                    limit = self.widened[rule.name]
                    doubted = broken & (codes == 0) & ~unspaced & ~rule.is_broken(measures, limit)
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

    def _measured(
        self, name: str, texts: pa.Array, wanted: NDArray[np.bool_]
    ) -> tuple[NDArray[np.float64], pa.Array]:
        documents, settings = _documents(texts, wanted), self.settings
        if name == "gopher":
            words = pa.array(settings["stop_words"], pa.string()).unique()
            stop_words = _documents(words, np.ones(len(words), bool)).word_hashes()
            return documents.gopher(stop_words), texts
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
