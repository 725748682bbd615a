"""Prints the bytes of the job that Dataflow would be sent. It runs beside the `dataflow` extra."""

import sys
import tempfile

from apache_beam.runners.dataflow.internal import apiclient

from recordmill import RecordmillError, run

FLAGS = [
    "--runner=DataflowRunner",
    "--dry_run=true",
    "--no_auth",
    "--project=dummy-project",
    "--region=europe-west1",
    "--temp_location=gs://dummy-bucket/temporary",
    "--dataflow_endpoint=http://localhost:9",
    "--sdk_container_image=dummy-image",
    "--sdk_location=container",
    "--experiments=disable_logging_submission_environment",
]


class Built(Exception):
    pass


def report(job, options, pipeline):
    build(job, options, pipeline)
    print(pipeline.ByteSize(), len(pipeline.components.transforms))
    raise Built


if __name__ == "__main__":
    build, apiclient.Job.__init__ = apiclient.Job.__init__, report
    for files in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as folder:
            steps = [
                {"type": "benchmarks.simulation:MadeUp", "files": int(files), "file_bytes": 10**8},
                {"type": "vocabulary", "columns": "id_0", "fit_on": "source"},
                {"type": "assign_shards", "num_shards": 1000, "shuffle": True},
                {"type": "write_tfrecord", "path": f"{folder}/out"},
            ]
            steps[0]["name"] = "source"
            try:
                run({"steps": steps}, beam_options=FLAGS)
            except RecordmillError as error:
                assert isinstance(error.__cause__, Built), error
