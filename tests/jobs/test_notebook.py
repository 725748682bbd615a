"""The example notebook, in a real kernel."""

import pytest

from tests.support.cluster import ROOT


@pytest.mark.judged
def test_it_finds_the_lost_row_and_shows_the_mend(tmp_path):
    import nbclient
    import nbformat

    notebook = nbformat.read(ROOT / "examples/working_loop.ipynb", 4)
    again = "job(mended, 'out/mended').run(overwrite=True).status"
    in_beam = (
        "from recordmill import io_connectors as io, transforms as t\n"
        "with rm.pipeline() as p:\n"
        "    p | t.Read(io.ParquetSource(path='out/first')) | t.Write(io.CsvSink(path='csv'))\n"
        "len(rm.open_dataset('csv'))"
    )
    notebook.cells += map(nbformat.v4.new_code_cell, [again, f"rate = 2\n{again}", in_beam])
    nbclient.execute(notebook, cwd=tmp_path, timeout=200)
    outputs = (cell.outputs[-1]["data"] for cell in notebook.cells if cell.cell_type == "code")
    value, *results = outputs
    count, lost, difference, unchanged, changed, copied = (
        result["text/plain"] for result in results
    )
    assert "<td>12.5</td>" in value["text/html"] and count == copied == "7"
    assert "'record': 6" in lost and "'step': 'join'" in lost and "no match" in lost
    assert "order_id=6" in difference and "1 added, 0 removed, 0 changed" in difference
    assert (unchanged, changed) == ("'up_to_date'", "'written'")
