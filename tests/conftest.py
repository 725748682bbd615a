import contextlib
import gc
import json
import os
import uuid
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support import models, own_models
from tests.support.cluster import dask_cluster, moto_server, seaweedfs_server
from tests.support.tiny_sizes import resized
from tests.support.workbench import Workbench

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("HF_DATASETS_OFFLINE", "1")
# With TensorFlow and Beam loaded, each search for garbage walks millions of objects.
gc.set_threshold(50_000, 20, 20)
pytest.register_assert_rewrite("tests.support.contract")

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


@pytest.fixture(scope="session")
def dask():
    """A cluster of two worker processes. `dask.flags` are the Beam options that use it."""
    with dask_cluster() as cluster:
        yield cluster


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Workbench(tmp_path)


@pytest.fixture
def resize():
    """Sets some `Sizes` for the rest of the test."""
    with contextlib.ExitStack() as stack:
        yield lambda **sizes: stack.enter_context(resized(**sizes))


@pytest.fixture
def generated_models(job):
    """In this test, the names in tests/support/models.py mean generated tokenizers."""
    models.generate()
    own_models.generate()


@pytest.fixture(params=["generated", pytest.param("real", marks=pytest.mark.judged)])
def model_file(request):
    """Runs a test on generated tokenizers and on real ones. Gives a model's tokenizer.json."""
    if request.param == "real":
        return models.real_file
    request.getfixturevalue("generated_models")
    return models.generated_file


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """The environment of a loopback S3: moto, or SeaweedFS if WEED names its program."""
    import s3fs

    weed = os.environ.get("WEED")
    server = seaweedfs_server(weed, tmp_path_factory.mktemp("weed")) if weed else moto_server()
    with server as env, pytest.MonkeyPatch.context() as patch:
        for name, value in env.items():
            patch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()
        s3fs.S3FileSystem().call_s3("create_bucket", Bucket="bucket")
        yield env


@pytest.fixture
def s3(s3_server):
    """The URL of an empty folder."""
    return f"s3://bucket/{uuid.uuid4().hex}"
