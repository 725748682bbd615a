import tarfile

import pytest

from recordmill import DataError
from recordmill.io_connectors import WebDatasetSource
from tests.fuzz.inputs import stored
from tests.support.helpers import Recorder, read_table


def member(name, size=0):
    header = tarfile.TarInfo(name)
    header.size = size
    return header.tobuf(tarfile.GNU_FORMAT)


@pytest.mark.timeout(20)
def test_a_member_far_longer_than_the_file_is_not_waited_for(tmp_path):
    path = stored(tmp_path, "in.tar", member("0.txt", 2**60) + bytes(1024))
    with pytest.raises(DataError, match="cut short or damaged"):
        read_table(WebDatasetSource(path=path))


def test_an_extension_that_is_not_utf8_names_no_column(tmp_path):
    path = stored(tmp_path, "in.tar", member("0.txt") + member("1.t\udcd1") + bytes(1024))
    rows = read_table(WebDatasetSource(path=path, max_bad_rows=1), context := Recorder())
    assert rows.to_pylist() == [{"__key__": "0", "txt": ""}]
    assert ["not UTF-8" in own.reason for own in context.rejects] == [True]
