"""Flink and Spark as clusters on loopback, each with two worker processes."""

import contextlib
import json
import os
import urllib.request
from dataclasses import dataclass, field

from recordmill.pipelines.beam.runners.portable import loopback_library
from tests.pipelines.beam.clusters.fetch import fetched
from tests.support.cluster import BIN, background, free_port, listening, wait_for

OPENS = [
    f"--add-opens=java.base/{package}=ALL-UNNAMED"
    for package in ("java.lang", "java.util", "java.nio", "java.net", "sun.nio.ch")
]
# On few cores, the optimising compiler costs short jobs more than it gives.
QUICK_JAVA = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
ENVIRONMENT = {
    "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
    "JAVA_TOOL_OPTIONS": " ".join(QUICK_JAVA),
    "SPARK_LOCAL_IP": "127.0.0.1",
    # Beam's jars hold Google's client, which must not look for a metadata server.
    "NO_GCE_CHECK": "true",
    "GCE_METADATA_HOST": "127.0.0.1:9",
}
# Beam's servers inside the engines' workers would listen on every interface.
CONFINED = {"LD_PRELOAD": loopback_library()}


@dataclass
class Cluster:
    flags: list[str]
    """As the manual gives them."""
    processes: list = field(default_factory=list)
    replace_worker: object = None
    """For Flink, which leaves that to Kubernetes or the like."""


def _get(url):
    with contextlib.suppress(OSError), urllib.request.urlopen(url, timeout=5) as answer:
        return json.load(answer)
    return {}


def flink_flags(*more):
    jar = fetched("flink") / "job-server.jar"
    return ["--runner=FlinkRunner", f"--flink_job_server_jar={jar}", *more]


def spark_flags(*more):
    jar = fetched("spark") / "job-server.jar"
    return ["--runner=SparkRunner", f"--spark_job_server_jar={jar}", *more]


def prism_flags():
    program = fetched("prism") / "prism"
    return ["--runner=PrismRunner", f"--prism_location={program}", "--allow_open_ports"]


@contextlib.contextmanager
def flink_cluster(folder, env):
    rest, env = free_port(), env | CONFINED
    hosts = ["jobmanager.rpc.address", "jobmanager.bind-host", "rest.address", "rest.bind-address"]
    hosts += ["taskmanager.host", "taskmanager.bind-host"]
    settings = dict.fromkeys(hosts, "127.0.0.1") | {
        "jobmanager.rpc.port": free_port(),
        "rest.port": rest,
        "io.tmp.dirs": folder,
        "web.tmpdir": folder,
        "parallelism.default": 2,
        "heartbeat.interval": "1s",
        "taskmanager.numberOfTaskSlots": 1,
        # Flink's start script, which its Python package lacks, would work these out.
        "taskmanager.cpu.cores": 1,
        "taskmanager.memory.task.heap.size": "1g",
        "taskmanager.memory.task.off-heap.size": "256m",
        "taskmanager.memory.framework.heap.size": "128m",
        "taskmanager.memory.framework.off-heap.size": "128m",
        "taskmanager.memory.managed.size": "256m",
        "taskmanager.memory.network.min": "256m",
        "taskmanager.memory.network.max": "256m",
        "taskmanager.memory.jvm-metaspace.size": "512m",
        "taskmanager.memory.jvm-overhead.min": "192m",
        "taskmanager.memory.jvm-overhead.max": "192m",
    }
    (folder / "config.yaml").write_text("".join(f"{k}: {v}\n" for k, v in settings.items()))
    java = ["java", *OPENS, "-cp", f"{fetched('flink')}/pyflink/lib/*"]
    with contextlib.ExitStack() as stack:

        def start(main="taskexecutor.TaskManagerRunner"):
            words = [*java, f"org.apache.flink.runtime.{main}", "--configDir", folder]
            return stack.enter_context(background(*words, env=env))

        processes = [start("entrypoint.StandaloneSessionClusterEntrypoint"), start(), start()]
        wait_for(lambda: _get(f"http://127.0.0.1:{rest}/overview").get("taskmanagers") == 2, 180)
        yield Cluster(flink_flags(f"--flink_master=127.0.0.1:{rest}"), processes, start)


@contextlib.contextmanager
def spark_cluster(folder, env):
    home, port, page = fetched("spark") / "pyspark", free_port(), free_port()
    env = env | {"SPARK_HOME": str(home), "SPARK_SCALA_VERSION": "2.12"}
    env |= CONFINED | {"SPARK_LOCAL_DIRS": str(folder)}
    java, url = ["java", *OPENS, "-cp", f"{home}/jars/*"], f"spark://127.0.0.1:{port}"
    with contextlib.ExitStack() as stack:

        def start(main, *words):
            command = [*java, f"org.apache.spark.deploy.{main}", "--host", "127.0.0.1", *words]
            return stack.enter_context(background(*command, env=env))

        processes = [start("master.Master", "--port", port, "--webui-port", page)]
        wait_for(lambda: listening(port), 180)
        size = ["--cores", 1, "--memory", "2g", "--webui-port", 0]
        processes += [
            start("worker.Worker", *size, "--work-dir", folder / name, url) for name in "ab"
        ]
        wait_for(lambda: _get(f"http://127.0.0.1:{page}/json/").get("aliveworkers") == 2, 180)
        yield Cluster(spark_flags(f"--spark_master_url={url}"), processes)
