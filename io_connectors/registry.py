"""The connectors by format. A config calls them `read_<format>` and `write_<format>`."""

from pydantic.alias_generators import to_snake

from recordmill.lazy import stub_exports

_ONE_WORD = {"TFRecord": "tfrecord", "WebDataset": "webdataset"}


def _by_format(role: str) -> dict[str, str]:
    return {
        _ONE_WORD.get(stem := name.removesuffix(role)) or to_snake(stem): reference
        for name, reference in stub_exports(__file__).items()
        if name.endswith(role)
    }


SOURCES = _by_format("Source")
SINKS = _by_format("Sink")
