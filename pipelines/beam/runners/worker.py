"""`recordmill-worker`: the Python process that Flink or Spark starts beside each of its own.

It takes the place of the boot program in Beam's containers, and opens no port.
"""

from __future__ import annotations

import argparse
import os

# Beam ships no client for this service.
_PROVISION = "/org.apache.beam.model.fn_execution.v1.ProvisionService/GetProvisionInfo"


def main() -> None:
    parser = argparse.ArgumentParser(description="Started by Flink or Spark, not by hand.")
    parser.add_argument("--id", required=True)
    parser.add_argument("--provision_endpoint", required=True)
    given, _ = parser.parse_known_args()

    import grpc
    from apache_beam.portability.api import beam_provision_api_pb2 as messages
    from apache_beam.runners.worker import sdk_worker_main
    from google.protobuf import json_format, text_format

    with grpc.insecure_channel(given.provision_endpoint) as channel:
        ask = channel.unary_unary(
            _PROVISION,
            messages.GetProvisionInfoRequest.SerializeToString,
            messages.GetProvisionInfoResponse.FromString,
        )
        info = ask(messages.GetProvisionInfoRequest(), metadata=[("worker_id", given.id)]).info
    os.environ.update(
        WORKER_ID=given.id,
        PIPELINE_OPTIONS=json_format.MessageToJson(info.pipeline_options),
        RUNNER_CAPABILITIES=" ".join(info.runner_capabilities),
        CONTROL_API_SERVICE_DESCRIPTOR=text_format.MessageToString(info.control_endpoint),
        LOGGING_API_SERVICE_DESCRIPTOR=text_format.MessageToString(info.logging_endpoint),
    )
    try:
        sdk_worker_main.main([])
    finally:
        # If the engine's process has died, threads that wait for it would keep this one alive.
        os._exit(0)
