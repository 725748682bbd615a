"""A row keeps its id, and so its draws, whichever other files are read."""

import shutil

import pytest

from recordmill.randomness import salt

IDS = {"type": "tests.support.probes:Ids", "into": "drawn"}


def ids_by(job, column, reader):
    table = job.table(reader, IDS)
    return dict(zip(table[column].to_pylist(), table["drawn"].to_pylist(), strict=True))


@pytest.mark.parametrize("folder", ["dt={}", "day{}"])
def test_in_a_moving_window(job, folder):
    days = [folder.format(day) for day in range(4)]
    for number, day in enumerate(days):
        job.csv(f"logs/{day}/part-0.csv", id=range(100 * number, 100 * number + 100))

    def ids(path):
        return ids_by(job, "id", {"type": "read_csv", "path": path, "split_bytes": 150})

    whole = ids("logs")
    assert len(set(whole.values())) == 400
    assert ids("logs/*[12]/*.csv").items() <= whole.items()
    assert ids([f"logs/{day}" for day in days[1:3]]).items() <= whole.items()
    shutil.rmtree(job.folder / "logs" / days[0])
    (job.folder / "logs").rename(job.folder / "moved")
    assert ids("moved").items() < whole.items()


def test_one_named_file_counts_its_rows_as_every_release_has(job):
    assert ids_by(job, "id", job.csv(id=[0, 1])) == {n: salt("position", 0) + n for n in (0, 1)}


def test_listed_files_of_one_name_differ(job):
    paths = [job.csv(f"{n}/x/in.csv", id=[n])["path"] for n in range(2)]
    assert len(set(ids_by(job, "id", {"type": "read_csv", "path": paths}).values())) == 2


@pytest.mark.parametrize(("column", "options"), [("path", {}), ("stem", {"group_by": "stem"})])
def test_files_as_rows_keep_theirs_beside_new_and_bad_ones(job, column, options):
    (job.folder / "in").mkdir()
    for name in "bdf":
        (job.folder / "in" / f"{name}.txt").write_text(name)
    reader = {"type": "read_files", "path": "in", "max_file_bytes": 5, "max_bad_rows": 1, **options}
    before = ids_by(job, column, reader)
    (job.folder / "in/a.txt").write_text("a")
    (job.folder / "in/c.txt").write_text("far too large")
    after = ids_by(job, column, reader)
    assert len(after) == 4 and before.items() < after.items()
