import json
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
pytest.register_assert_rewrite("tests.contract", "tests.helpers")

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def samples():
    """Public files that other tools wrote. They are kept beside the checkout, not in it."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "samples"
    if not folder.is_dir():
        pytest.skip("the sample files are not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def expected(samples):
    """The known facts about each sample, by its path under `samples`."""
    return json.loads((samples / "expected.json").read_text())["files"]


@pytest.fixture(scope="session")
def tf():
    import tensorflow

    return tensorflow
