"""Tiny CSV files that are read together give what they do one by one."""

import pytest

from recordmill import DataError
from recordmill.io_connectors.formats.csv import source
from tests.support.workbench import contents

ODD = {
    "nothing": "id,name\n7,a\n",
    "no last line end": "id,name\n7,a",
    "Windows line ends": "id,name\n7,a\r\n8,b\r\n",
    "old Mac line ends": "id,name\n7,a\r8,b\r",
    "an empty line and a Mac line end": "id,name\n7,a\r8,b\n\n9,c\n",
    "no rows": "id,name\n",
    "empty": "",
    "another order": "NAME,id\na,7\n",
    "a line break in quotes": 'id,name\n7,"a\nb"\n',
    "an open quote": 'id,name\n7,"a\n',
    "a bad row": "id,name\n7\n",
    "a new type": "id,name\n7.5,a\n",
    "a total": "id,name\nTotal,a\n",
}


@pytest.mark.slow
@pytest.mark.parametrize("odd", ODD)
def test_the_same_rows_order_and_messages(job, monkeypatch, resize, odd):
    (job.folder / "in").mkdir()
    for number in range(90):
        rows = "".join(f'{number}{row},"n{row}"\n' for row in range(1 + number % 3))
        (job.folder / f"in/{number:02}.csv").write_text("id,name\n" + rows)
    (job.folder / "in/70.csv").write_bytes(ODD[odd].encode())
    resize(inputs_per_partition=30)
    taken, together = [], source.read_together
    monkeypatch.setattr(
        source, "read_together", lambda *given: taken.append(together(*given)) or taken[-1]
    )

    def outcome():
        steps = {"type": "read_csv", "path": "in"}, {"type": "assign_shards", "shuffle": True}
        try:
            out = job.through(steps[0], steps[1] | {"num_shards": 2}, to="csv", workers=1)
        except DataError as error:
            return str(error)
        shards = {name: own for name, own in contents(out).items() if name.startswith("part")}
        return shards, job.summary.warnings, job.summary.rows_read

    quick = outcome()
    assert any(taken)
    resize(splits_read_together=1000)
    assert outcome() == quick
