"""The Beam transforms. Each is imported on first use."""

from recordmill.lazy import lazy_exports, stub_exports

__all__, __getattr__ = lazy_exports(__name__, stub_exports(__file__))
