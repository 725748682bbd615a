"""Fetches Flink, Spark and Prism into `.engines/`.

Run `python -m tests.pipelines.beam.clusters.fetch flink ...`.

The engines are their makers' builds from PyPI. Each job server is put together from Beam's runner
and its dependencies on Maven Central, since not every mirror has the ready-made jars.
"""

import json
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import version

from tests.support.cluster import BIN, ROOT

ENGINES = ROOT / ".engines"
BEAM_JAVA = "2.77.0"
POM = """<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>recordmill</groupId><artifactId>job-server</artifactId><version>0</version>
  <dependencies><dependency>
    <groupId>org.apache.beam</groupId><artifactId>{runner}</artifactId><version>{version}</version>
  </dependency></dependencies>
</project>
"""
# Clients of Google Cloud, which would be sent to the cluster with every job.
UNUSED_GROUPS = "io.grpc,org.conscrypt,com.google.api.grpc,com.google.crypto.tink,io.opencensus"


def _call(*words, **options):
    subprocess.run([str(word) for word in words], check=True, **options)


def _from_pypi(folder, package):
    python = ["--python", BIN / "python"]
    _call(
        BIN / "uv", "pip", "install", "--quiet", *python, "--no-deps", "--target", folder, package
    )


def _runner_jars(folder, runner, left_out=""):
    (folder / "pom.xml").write_text(POM.format(runner=runner, version=BEAM_JAVA))
    options = [f"-DexcludeGroupIds={UNUSED_GROUPS}{left_out}", "-DoutputDirectory=beam"]
    goal = ["dependency:copy-dependencies", "-DincludeScope=runtime"]
    _call("mvn", "--quiet", "--batch-mode", *goal, *options, cwd=folder)
    return sorted((folder / "beam").glob("*.jar"))


def _job_server(folder, main, jars):
    # A manifest's line goes on in the next if that starts with a space.
    path = "\n  ".join(str(jar.relative_to(folder)) for jar in jars)
    manifest = f"Main-Class: org.apache.beam.runners.{main}\nClass-Path: {path}\n"
    with zipfile.ZipFile(folder / "job-server.jar", "w") as jar:
        jar.writestr("META-INF/MANIFEST.MF", manifest)


def flink(folder):
    _from_pypi(folder, "apache-flink-libraries==2.0.1")
    jars = _runner_jars(folder, "beam-runners-flink-2.0")
    _job_server(folder, "flink.FlinkJobServerDriver", jars)


def spark(folder):
    _from_pypi(folder, "pyspark==3.5.7")
    in_spark = ",org.apache.spark,org.scala-lang,org.apache.logging.log4j,org.apache.arrow"
    jars = _runner_jars(folder, "beam-runners-spark-3", in_spark)
    _give_spark_newer_libraries(folder)
    unused = ("hive", "kubernetes", "rocksdb", "spark-mllib", "breeze", "spire", "derby", "mesos")
    own = (jar for jar in sorted(folder.glob("pyspark/jars/*")) if not jar.name.startswith(unused))
    _job_server(folder, "spark.SparkJobServerDriver", [*own, *jars])


def _give_spark_newer_libraries(folder):
    """Google's client in Beam fails on Spark's old Guava. Spark itself uses shaded copies."""
    for pattern in ("guava-[0-9]*", "failureaccess-*", "protobuf-java-[0-9]*"):
        for old in folder.glob(f"pyspark/jars/{pattern}"):
            old.unlink()
        for new in folder.glob(f"beam/{pattern}"):
            shutil.copy(new, folder / "pyspark/jars")


def prism(folder):
    """Built with one line changed, because as released it listens on every interface."""
    module = f"github.com/apache/beam/sdks/v2@v{version('apache-beam')}"
    found = subprocess.check_output(["go", "mod", "download", "-json", module], cwd=folder)
    source, original = folder / "source", json.loads(found)["Dir"]
    shutil.copytree(f"{original}/go", source / "go", copy_function=shutil.copyfile)
    _call("chmod", "-R", "u+w", source)
    for name in ("go.mod", "go.sum"):
        shutil.copyfile(f"{original}/{name}", source / name)
    server = source / "go/pkg/beam/runners/prism/internal/jobservices/server.go"
    everywhere, text = 'net.Listen("tcp", fmt.Sprintf(":%d"', server.read_text()
    assert text.count(everywhere) == 1
    server.write_text(text.replace(everywhere, everywhere.replace('":', '"127.0.0.1:')))
    _call("go", "build", "-o", folder / "prism", "./go/cmd/prism", cwd=source)
    shutil.rmtree(source)


def dataflow(folder):
    """Our `dataflow` extra, kept apart since it changes what Beam imports."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = [
        *project["optional-dependencies"]["dataflow"],
        f"apache-beam=={version('apache-beam')}",
    ]
    python = ["--python", BIN / "python"]
    _call(BIN / "uv", "pip", "install", "--quiet", *python, "--target", folder, *wanted)


def fetched(name):
    """The engine's folder."""
    folder = ENGINES / name
    if not (folder / "whole").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        {"flink": flink, "spark": spark, "prism": prism, "dataflow": dataflow}[name](folder)
        (folder / "whole").touch()
    return folder


if __name__ == "__main__":
    for name in sys.argv[1:]:
        fetched(name)
