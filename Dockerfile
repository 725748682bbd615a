# A Beam worker with recordmill, for --sdk_container_image or --environment_config.
# The tag must match the driver's Python and Beam versions.
FROM apache/beam_python3.11_sdk:2.78.0
ARG EXTRAS=s3,gcs
COPY . /tmp/recordmill
RUN pip install --no-cache-dir "/tmp/recordmill[${EXTRAS}]" && rm -rf /tmp/recordmill
