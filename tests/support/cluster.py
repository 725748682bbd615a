"""Real servers on loopback: a Dask cluster, Beam's job service and an S3 stand-in."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

BIN = Path(sys.executable).parent
ROOT = Path(__file__).resolve().parents[2]
# A cluster waits through most of a test run, and would spend a fifth of a core watching itself.
UNWATCHED = {
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "2s",
    "DASK_DISTRIBUTED__ADMIN__TICK__CYCLE": "10s",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "20s",
    "DASK_DISTRIBUTED__WORKER__MEMORY__MONITOR_INTERVAL": "10s",
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return result


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def background(*command, env=None):
    """A process in a group of its own, so that its children end with it."""
    process = subprocess.Popen(
        [str(word) for word in command],
        env=os.environ | {"PYTHONPATH": str(ROOT)} | (env or {}),
        cwd=BIN,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class DaskCluster:
    def __init__(self, address):
        self.address = address
        self.flags = ["--runner=DaskRunner", f"--dask_client_address={address}"]

    def worker_pids(self, count=2):
        import distributed

        with distributed.Client(self.address, set_as_default=False) as client:
            client.wait_for_workers(count, timeout=90)
            pids = client.run(os.getpid, on_error="ignore")
            return sorted(pids.values())


@contextlib.contextmanager
def dask_cluster(workers=2, env=None):
    """`dask scheduler` and `dask worker` processes."""
    port = free_port()
    address = f"tcp://127.0.0.1:{port}"
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    size = ["--nworkers", workers, "--nthreads", 1]
    with (
        background(BIN / "dask", "scheduler", "--port", port, *loopback, env=UNWATCHED),
        background(BIN / "dask", "worker", address, *size, *loopback, env=UNWATCHED | (env or {})),
    ):
        wait_for(lambda: listening(port))
        cluster = DaskCluster(address)
        cluster.worker_pids(workers)
        yield cluster


JOB_SERVICE = """
import sys
from apache_beam.runners.portability import local_job_service_main
from recordmill.pipelines.beam.runners.base import listening_on_loopback

with listening_on_loopback():
    local_job_service_main.run(["--port", sys.argv[1]])
"""


@contextlib.contextmanager
def job_service():
    """Gives the flags that submit a job through PortableRunner."""
    port = free_port()
    with background(sys.executable, "-c", JOB_SERVICE, port):
        wait_for(lambda: listening(port))
        endpoint = f"--job_endpoint=127.0.0.1:{port}"
        yield ["--runner=PortableRunner", endpoint, "--environment_type=LOOPBACK"]


def s3_environment(port):
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "dummy-key",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


@contextlib.contextmanager
def moto_server():
    """Gives the environment that points a client at it."""
    port = free_port()
    with background(BIN / "moto_server", "-H", "127.0.0.1", "-p", port):
        wait_for(lambda: listening(port))
        yield s3_environment(port)


@contextlib.contextmanager
def seaweedfs_server(weed, folder):
    """As `moto_server`, for the real server whose program is `weed`."""
    # It also listens 10,000 above each port.
    master, volume, filer, port = (free_port() % 10_000 + 10_000 for _ in range(4))
    env = s3_environment(port)
    keys = {"accessKey": env["AWS_ACCESS_KEY_ID"], "secretKey": env["AWS_SECRET_ACCESS_KEY"]}
    user = {"name": "test", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    flags = (
        "-ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.peers=none "
        "-master.volumeSizeLimitMB=64 -volume.max=200 -s3 -s3.port.iceberg=0 "
        f"-master.port={master} -volume.port={volume} -filer.port={filer} -s3.port={port}"
    )
    with background(
        weed, "server", f"-dir={folder}", f"-s3.config={folder}/s3.json", *flags.split()
    ):
        wait_for(lambda: listening(port))
        yield env
