"""The user's class or function, as a model."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from recordmill.engine.runtime.replica import CallFailedError
from recordmill.engine.user_code import arguments as secrets
from recordmill.errors import RecordmillError
from recordmill.transforms.models.running import Result
from recordmill.transforms.rows.user_function import UserFunction, call_function, conformed


@dataclass(frozen=True)
class UserModel:
    function: UserFunction
    arguments: Mapping[str, Any]
    returns: pa.Schema
    option: str
    """The one that says what it returns."""

    def build(self, device: str | None, files: Sequence[str]) -> Callable[[pa.RecordBatch], Result]:
        code, arguments = self.function.loaded, dict(self.arguments)
        if device and takes_device(code):
            arguments["device"] = device
        if inspect.isclass(code):
            with secrets.resolved(arguments) as values:
                code = functools.partial(_call_instance, code(**values))

        def call(batch: pa.RecordBatch) -> Result:
            try:
                made = call_function(code, arguments, batch)
            except RecordmillError as failure:
                raise CallFailedError("raised an error", f": {failure}") from None
            return Result(conformed(made, self.returns, self.function.reference, self.option))

        return call


def takes_device(code: Any) -> bool:
    try:
        return "device" in inspect.signature(code).parameters
    except (TypeError, ValueError):
        return False


def _call_instance(instance: Any, batch: pa.RecordBatch, /, **_: Any) -> Any:
    """The arguments still pass by, so that an error shows no secret among them."""
    return instance(batch)
