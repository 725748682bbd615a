import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import recordmill


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("line")
    rows = "".join(f"{i},{i / 100},{i / 50 + 1}\n" for i in range(101))
    (folder / "in.csv").write_text("id,x,y\n" + rows)
    command = ["convert", folder / "in.csv", folder / "out", "--shards", "3", "--workers", "1"]
    subprocess.run([sys.executable, "-m", "recordmill", *command], check=True)
    return folder / "out"


@pytest.mark.slow
def test_rows_by_number(written):
    data = recordmill.open_dataset(written)
    assert [data[i]["id"] for i in range(len(data))] == list(range(101))
    assert data[-1]["id"] == 100
    with pytest.raises(IndexError):
        data[101]


@pytest.mark.judged
def test_the_training_example(written):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "train_torch.py"))
    assert example["train"](written) == pytest.approx((2, 1), abs=0.05)
