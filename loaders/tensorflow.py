"""For those who do train with TensorFlow: the feature spec of a written dataset."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.locating import locate
from recordmill.options import absolute
from recordmill.schema import is_list, require_column


def feature_spec(
    path: str | os.PathLike[str], defaults: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """The `features` argument of `tf.io.parse_example`, from the dataset's manifest.

    A null is an absent feature, which TensorFlow refuses unless its column is in `defaults`.
    """
    import tensorflow as tf

    folder, defaults = absolute(path), defaults or {}
    _, manifest = locate(folder) or (folder, None)
    if manifest is None or manifest.format != "tfrecord":
        raise DataError(
            "this is not a TFRecord dataset with a manifest.", file=storage.display(folder)
        )
    schema = manifest.arrow_schema
    for name in defaults:
        require_column(schema, name, "defaults")
    spec = {}
    for field in schema:
        kind = field.type
        item = kind.value_type if is_list(kind) else kind
        if is_list(item):
            raise ConfigError(
                f"column '{field.name}' is a feature list, for parse_sequence_example."
            )
        text = item in (pa.string(), pa.binary(), pa.null()) or pa.types.is_decimal(item)
        dtype = tf.string if text else tf.float32 if pa.types.is_floating(item) else tf.int64
        if pa.types.is_list(kind) or pa.types.is_null(kind):
            spec[field.name] = tf.io.RaggedFeature(dtype)
        else:
            shape = [kind.list_size] if is_list(kind) else []
            spec[field.name] = tf.io.FixedLenFeature(shape, dtype, defaults.get(field.name))
    return spec
