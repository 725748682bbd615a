"""Prepare training datasets with Apache Beam and Arrow, without TensorFlow.

Sources and sinks are in `recordmill.io_connectors`, and transforms in `recordmill.transforms`.
"""

from recordmill.lazy import lazy_exports, stub_exports
from recordmill.version import VERSION

__version__ = VERSION

__all__, __getattr__ = lazy_exports(__name__, stub_exports(__file__))
