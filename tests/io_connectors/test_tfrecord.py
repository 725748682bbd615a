import pytest

from recordmill.io_connectors.tfrecord.sink import TFRecordSink
from recordmill.io_connectors.tfrecord.source import TFRecordSource
from tests.contract import ConnectorContract


class TestContract(ConnectorContract):
    @pytest.fixture(params=["none", "gzip"])
    def make_sink(self, tmp_path, request):
        return lambda **more: TFRecordSink(path=tmp_path, compression=request.param, **more)

    @pytest.fixture
    def make_source(self, tmp_path):
        return lambda **options: TFRecordSource(path=tmp_path, **options)
