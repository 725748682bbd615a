import pytest

from tests.support.odps_server import odps_server


@pytest.fixture
def server(monkeypatch):
    with odps_server() as started:
        for name, value in started.environment.items():
            monkeypatch.setenv(name, value)
        yield started
