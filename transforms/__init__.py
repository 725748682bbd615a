"""The Beam transforms. Each is imported on first use."""

from typing import Any

from recordmill.lazy import lazy_exports, load, stub_exports


def _transform(reference: str) -> Any:
    return load("recordmill.pipelines.beam.ptransforms.as_transform:as_transform")(reference)


__all__, __getattr__ = lazy_exports(__name__, stub_exports(__file__), _transform)
