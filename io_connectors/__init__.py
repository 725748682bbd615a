"""Sources and sinks. Each is imported on first use."""

from recordmill.io_connectors.registry import SINKS, SOURCES
from recordmill.lazy import lazy_exports

__all__, __getattr__ = lazy_exports(__name__, [*SOURCES.values(), *SINKS.values()])
