"""`Classify`: a model's score for each text."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pydantic
from numpy.typing import NDArray

from recordmill.engine.logical.bound_step import BoundStep
from recordmill.engine.logical.step import step
from recordmill.errors import ConfigError, RecordmillError
from recordmill.transforms.models.onnx import Floats
from recordmill.transforms.models.onnx_step import OnnxStep
from recordmill.transforms.text.columns import text_field

Activation = Literal["softmax", "sigmoid", "none"]


@step
class Classify(OnnxStep):
    """Adds the probability that a model gives one label, or a regression's value."""

    _wire_name = "Classify"

    into: str = "score"
    """The new column, a `float32`."""
    label: pydantic.NonNegativeInt | str | None = None
    """The label's name or number. A model with one output needs none."""
    text_pair: str | None = None
    """The column of each pair's second text, as for a reranker."""
    activation: Activation | None = None
    """By default as `transformers`' pipeline has it: `none` for a regression, `sigmoid` for one
    output or for labels that may hold together, and else `softmax`."""

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        keys = ["text", *(["text_pair"] if self.text_pair else [])]
        texts = [text_field(inputs[0], getattr(self, key), key) for key in keys]
        head = _Score(self._settled["label"], self._settled["activation"])
        return self._bound(inputs[0], texts, pa.field(self.into, pa.float32()), head)

    def _from_files(self) -> dict[str, Any]:
        config = self._config
        # `transformers` does not store its default, which is two labels.
        unnamed = {n: f"LABEL_{n}" for n in range(config.get("num_labels", 2))}
        names = {int(n): name for n, name in (config.get("id2label") or unnamed).items()}
        problem = config.get("problem_type")
        is_apart = len(names) == 1 or problem == "multi_label_classification"
        usual = "none" if problem == "regression" else "sigmoid" if is_apart else "softmax"
        return {"label": self._number(names), "activation": self.activation or usual}

    def _number(self, names: dict[int, str]) -> int:
        if self.label in (None, "") and len(names) == 1:
            return 0
        for spell in (str, lambda name: str(name).casefold()):
            same = [n for n, name in names.items() if spell(name) == spell(self.label)]
            if self.label is not None and len(same) == 1:
                return same[0]
        if isinstance(self.label, int):
            return self.label
        listed = ", ".join(list(names.values())[:20])
        raise ConfigError(f"should be the label to score, one of {listed}.", key="label")


@dataclass(frozen=True)
class _Score:
    label: int
    activation: Activation
    outputs = ("logits",)

    def reduced(self, output: Floats, mask: NDArray[np.int64]) -> Floats:
        if output.ndim > 2:
            raise RecordmillError("the model gives values for each token, so it is no classifier.")
        output = output.reshape(len(mask), -1)
        if self.label >= output.shape[1]:
            raise RecordmillError(f"the model has only {output.shape[1]} output(s). Mend `label`.")
        own = output[:, self.label]
        if self.activation == "none":
            return own
        is_apart = self.activation == "sigmoid"
        return np.exp(own - (np.logaddexp(own, 0) if is_apart else np.logaddexp.reduce(output, 1)))

    def column(self, values: Floats) -> pa.Array:
        return pa.array(values, pa.float32())
