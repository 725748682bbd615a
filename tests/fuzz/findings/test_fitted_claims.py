import json

import pytest

from recordmill import DataError
from recordmill.transforms.fitted.bucketize import Bucketize
from recordmill.transforms.fitted.header import file_header
from recordmill.transforms.fitted.scale import Scale
from recordmill.transforms.fitted.target_encode import TargetEncode
from recordmill.transforms.fitted.vocabulary import Vocabulary
from tests.fuzz.inputs import stored

SUMS = {"counts": [1, 2], "sums": [0.5, 1.0]}
SOUND = {
    Scale: ({"subtract": 1.0, "divide": 2.0}, {}),
    Bucketize: ({"edges": [0.5]}, {}),
    Vocabulary: ({"size": 1}, {"unknown": "last"}),
    TargetEncode: ({"size": 1}, {"smoothing": 1.0, **SUMS}),
}


@pytest.mark.parametrize(
    ("step", "changes"),
    [
        (Scale, {"columns": ""}),
        (Scale, {"columns": {"c": []}}),
        (Scale, {"columns": {"c": {"divide": 1.0}}}),
        (Scale, {"columns": {"c": {"subtract": "r", "divide": None}}}),
        (Bucketize, {"columns": {"c": {}}}),
        (Bucketize, {"columns": {"c": {"edges": 1.5}}}),
        (Vocabulary, {"columns": {"c": {"size": -1}}}),
        (Vocabulary, {"columns": {"c": {"size": 2**32 - 1}}}),
        (Vocabulary, {"columns": {"c": {"size": 1, "unknown_id": 1.5}}}),
        (Vocabulary, {"reserved": 2**64 - 1}),
        (TargetEncode, {"columns": {"c": {"size": 2**31}}}),
        (TargetEncode, {"sums": 1.5}),
    ],
)
def test_a_header_that_no_fit_writes(tmp_path, step, changes):
    column, settings = SOUND[step]
    values = [{"column": "c", "value": "a", **SUMS}]
    sound = file_header(step._kind, {"c": column}, **settings, values=values)

    def load(header):
        return step._load(str(stored(tmp_path, "f.json", json.dumps(header, indent=1).encode())))

    assert list(load(sound)) == ["c"]
    with pytest.raises(DataError, match="damaged"):
        load(sound | changes)


@pytest.mark.parametrize("first", ["null", " null", "\ufeffnull", "1"])
def test_a_first_value_that_is_no_object(tmp_path, first):
    header = json.dumps(file_header(Vocabulary._kind, {"c": {"size": 1}}, unknown="last"))
    content = f'{header[:-1]}, "values": [\n{first},\n{{"column": "c", "value": "a"}}\n]}}\n'
    with pytest.raises(DataError, match="a value is not an object"):
        Vocabulary._load(str(stored(tmp_path, "f.json", content.encode())))
