"""The Beam transforms. Each is imported on first use."""

from recordmill.lazy import lazy_exports
from recordmill.transforms.registry import PYTHON_ONLY, STEPS

__all__, __getattr__ = lazy_exports(__name__, [*STEPS.values(), *PYTHON_ONLY])
