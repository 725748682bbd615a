#!/usr/bin/env bash
# Starts a Dask scheduler and two workers on loopback, runs the main job there, and stops them.
set -euo pipefail
bin=${1:?usage: cluster_demo.sh BIN_FOLDER}
scratch=$(mktemp -d)
loopback=(--scheduler-file "$scratch/scheduler.json" --host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0)

"$bin/dask" scheduler --port 0 "${loopback[@]}" 2>"$scratch/scheduler.log" &
scheduler=$!
"$bin/dask" worker --nworkers 2 --nthreads 1 "${loopback[@]}" 2>"$scratch/worker.log" &
workers=$!
trap 'kill "$workers"; wait "$workers" || true; kill "$scheduler"; wait || true; rm -rf "$scratch"' EXIT

rm -rf out/cluster-demo
"$bin/recordmill" run csv_to_tfrecord --set input=examples/trips.csv --set output=out/cluster-demo \
    -- --runner=DaskRunner --dask_scheduler_file="$scratch/scheduler.json"
"$bin/recordmill" verify out/cluster-demo
