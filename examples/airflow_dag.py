"""A nightly recordmill job. Airflow and recordmill each keep an environment of their own."""

import datetime
import os

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG

with DAG(
    "recordmill_daily",
    schedule="@daily",
    start_date=datetime.datetime(2026, 1, 1, tzinfo=datetime.UTC),
    catchup=False,
    # A retry goes on from the finished tasks, and does nothing if the day is already published.
    default_args={"retries": 2, "retry_delay": datetime.timedelta(minutes=5)},
):
    BashOperator(
        task_id="convert",
        bash_command=(
            '"$RECORDMILL" run csv_to_tfrecord --json'
            ' --set input="$DATA/logs/$DAY" --set output="$DATA/train/$DAY"'
        ),
        env={
            "DAY": "{{ ds }}",
            "DATA": os.environ.get("RECORDMILL_DATA", "/data"),
            "RECORDMILL": os.environ.get("RECORDMILL", "recordmill"),
        },
        append_env=True,
    )
