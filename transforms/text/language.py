"""`Language`: tells each document's language, and keeps some."""

from __future__ import annotations

import functools
import importlib.metadata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic

from recordmill.engine.compute.batch import Batch, with_columns, with_fields
from recordmill.engine.logical.bound_step import BoundStep, Column, StepResources, reading
from recordmill.engine.logical.step import KEEPS_SOME, ONE_TO_ONE, Fingerprint, RowFacts, step
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.task import TaskContext
from recordmill.errors import ConfigError, suggestion
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.checksums import checksum_of
from recordmill.options import ONE_OR_MORE, Location, require_extra
from recordmill.transforms.rows.dropping import DroppingStep, Verdicts
from recordmill.transforms.text import language_models
from recordmill.transforms.text.columns import DocumentField
from recordmill.transforms.text.language_models import UNDETERMINED, Identifier

_ADDED = pa.schema({"language": pa.string(), "language_score": pa.float32()})


@step
class Language(DroppingStep):
    """Adds each document's likeliest `language`, and its probability as `language_score`."""

    _wire_name = "Language"

    text: str = "text"
    """The column of documents or conversations. By default `text`, or else `messages`."""
    keep: Annotated[list[str], ONE_OR_MORE] | None = None
    """The languages that stay, as the model spells them, such as `[en, de]`. By default all."""
    min_score: Annotated[float, pydantic.Field(ge=0, le=1)] = 0
    """A document with a lower score is dropped. One with no letters is `und`, and scores 0."""
    model: Location | None = None
    """A fastText file, such as `lid.176.bin`. By default the model of py3langid."""
    dropped: Location | None = None
    """A folder for the dropped rows, as Parquet with both columns and `reason`."""

    def __post_init__(self) -> None:
        require_extra(*(("fasttext", "fasttext") if self.model else ("crawl", "py3langid")))

    @property
    def _rows(self) -> RowFacts:
        return KEEPS_SOME if self.keep or self.min_score else ONE_TO_ONE

    def fingerprint(self) -> Fingerprint:
        name, options = super().fingerprint().options
        return Fingerprint([name, options | {"model": self._version}])

    @functools.cached_property
    def _version(self) -> object:
        if not self.model:
            return importlib.metadata.version("py3langid")
        if not storage.is_file(self.model):
            raise ConfigError("no such file.", key="model")
        return checksum_of(self.model)

    @functools.cached_property
    def _codes(self) -> list[str]:
        if self.model and self._version:
            return language_models.fasttext_codes(self.model)
        return language_models.langid_codes() if self.keep else []

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        path, known = DocumentField.of(inputs[0], self.text), [*self._codes, UNDETERMINED]
        for code in (code for code in self.keep or () if code not in known):
            reason = f"the model has no language '{code}'. {suggestion(code, known)}"
            raise ConfigError(reason, key="keep")

        def build(context: BuildContext, builder: PlanBuilder) -> dict[str, PlanBuilder]:
            schema = with_fields(builder.schema, list(_ADDED))
            model = context.ship(self.model, language_models.fasttext) if self.model else None

            def judge(verdicts: Verdicts) -> PlanBuilder:
                judging = _Judge(path, self.keep or (), self.min_score, schema, verdicts)
                return builder.map_batches(
                    judging, verdicts.schema, using=model, sees_every_row=bool(self.dropped)
                )

            return self._dropping(["language", "min_score"], judge, builder, schema)

        return BoundStep(
            schema=self._schemas(with_fields(inputs[0], list(_ADDED))),
            reads=[reading([path.column])],
            columns=dict.fromkeys(_ADDED.names, Column.of([path.column])),
            resources=StepResources(holds_gil=True),
            build=build,
        )


@dataclass(frozen=True)
class _Judge:
    path: DocumentField
    keep: Sequence[str]
    min_score: float
    schema: pa.Schema
    verdicts: Verdicts

    def __call__(self, rows: Batch, context: TaskContext, side: Identifier | None = None) -> Batch:
        identify, texts = side or language_models.langid(), self.path.values(rows.data)
        has_letters = pc.match_substring_regex(texts, r"\pL").fill_null(False).to_pylist()
        # The libraries take one text at a time.
        found = [
            identify(text) if is_told else (UNDETERMINED, 0.0)
            for text, is_told in zip(texts.to_pylist(), has_letters, strict=True)
        ]
        added = {
            one.name: pa.array([f[n] for f in found], one.type) for n, one in enumerate(_ADDED)
        }
        codes = 2 * (added["language_score"].to_numpy() < self.min_score).astype(np.uint8)
        if self.keep:
            codes[~np.asarray(pc.is_in(added["language"], pa.array(self.keep)))] = 1
        return self.verdicts.apply(with_columns(rows, self.schema, added), codes, context)
