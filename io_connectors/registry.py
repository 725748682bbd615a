"""The connectors by format. A config calls them `read_<format>` and `write_<format>`."""

from pydantic.alias_generators import to_snake

from recordmill.lazy import stub_exports


def _by_format(role: str) -> dict[str, str]:
    return {
        to_snake(name.removesuffix(role).replace("TFRecord", "Tfrecord")): reference
        for name, reference in stub_exports(__file__).items()
        if name.endswith(role)
    }


SOURCES = _by_format("Source")
SINKS = _by_format("Sink")
