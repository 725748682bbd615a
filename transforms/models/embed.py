"""`Embed`: a vector for each text."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, get_args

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

Pooling = Literal["mean", "cls", "max", "lasttoken", "model"]


@step
class Embed(OnnxStep):
    """Adds each text's embedding, as `sentence-transformers` would give it."""

    _wire_name = "Embed"

    into: str = "embedding"
    """The new column, a list of `float32` of one length."""
    pooling: Pooling | None = None
    """How the tokens' vectors become one. `model` takes the output `sentence_embedding`. This and
    the next four are by default what the model's files say."""
    normalize: bool | None = None
    """Scale each vector to length 1."""
    dimensions: pydantic.PositiveInt | None = None
    """How many numbers to keep, before any scaling."""
    prompt: str | None = None
    """Goes before each text, such as `"passage: "`."""
    lowercase: bool | None = None
    """Lower each text first."""

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        text = text_field(inputs[0], self.text, "text")
        head = _Pool(*(self._settled[key] for key in ("pooling", "normalize", "dimensions")))
        made = pa.field(self.into, pa.list_(pa.float32(), head.dimensions))
        return self._bound(inputs[0], [text], made, head)

    def _from_files(self) -> dict[str, Any]:
        files = self._files
        if not (files.path("modules.json") or self.pooling):
            files = files.original() or files
        folders = {m["type"].rpartition(".")[2]: m["path"] for m in files.settings("modules.json")}

        def settings(module: str) -> Any:
            return files.settings(f"{folders[module]}/config.json") if module in folders else {}

        text, prompts = map(
            files.settings, ["sentence_bert_config.json", "config_sentence_transformers.json"]
        )
        has_more_layers = folders.keys() - {"Transformer", "Pooling", "Normalize"}
        pooling = settings("Pooling")
        said = {
            "pooling": "model" if has_more_layers else _mode(pooling),
            "normalize": "Normalize" in folders,
            "dimensions": settings("Dense").get("out_features")
            or self._config.get("hidden_size")
            or self._config.get("dim")
            or self._config.get("d_model"),
            "prompt": (prompts.get("prompts") or {}).get(prompts.get("default_prompt_name"), ""),
            "lowercase": bool(text.get("do_lower_case")),
            "max_length": text.get("max_seq_length"),
        }
        said |= {key: given for key in said if (given := getattr(self, key)) is not None}
        if said["pooling"] not in get_args(Pooling):
            reason = (
                "the model's files name none that is known here. Give `mean`, `cls` or another."
            )
            raise ConfigError(reason, key="pooling")
        if not said["dimensions"]:
            raise ConfigError("the model's files do not say. Give it.", key="dimensions")
        if said["prompt"] and not pooling.get("include_prompt", True):
            reason = "this model leaves its prompt out of the pooling, which `embed` cannot."
            raise ConfigError(reason, key="prompt")
        return said


def _mode(settings: dict[str, Any]) -> Any:
    """Older files have a flag for each."""
    flags = [key for key, is_on in settings.items() if key.startswith("pooling_mode_") and is_on]
    name = "+".join(flags).removeprefix("pooling_mode_")
    return settings.get("pooling_mode") or name.removesuffix("_tokens").removesuffix("_token")


@dataclass(frozen=True)
class _Pool:
    pooling: Pooling
    normalize: bool
    dimensions: int

    @property
    def outputs(self) -> list[str]:
        of_tokens = ["last_hidden_state", "token_embeddings"]
        return ["sentence_embedding"] if self.pooling == "model" else of_tokens

    def reduced(self, output: Floats, mask: NDArray[np.int64]) -> Floats:
        if output.ndim != (2 if self.pooling == "model" else 3):
            gives = "each text" if output.ndim == 2 else "each token"
            reason = f"the ONNX file gives a vector for {gives}, which `pooling: {self.pooling}`"
            raise RecordmillError(f"{reason} cannot use. Give another, or export the whole model.")
        if output.shape[-1] < self.dimensions:
            raise RecordmillError(f"the model gives only {output.shape[-1]} `dimensions`.")
        output, counts = output[..., : self.dimensions], mask.sum(axis=1)
        match self.pooling:
            case "mean":
                weights = (mask / counts.clip(min=1)[:, None]).astype(np.float32)
                return np.einsum("rt,rtd->rd", weights, output)
            case "max":
                return np.where(mask[..., None], output, -np.inf).max(axis=1)
            case "cls":
                return output[:, 0]
            case "lasttoken":
                return output[np.arange(len(output)), counts - 1]
        return output

    def column(self, values: Floats) -> pa.Array:
        if self.normalize:
            values = values / np.linalg.norm(values, axis=1, keepdims=True).clip(min=1e-12)
        return pa.FixedSizeListArray.from_arrays(values.ravel(), self.dimensions)
