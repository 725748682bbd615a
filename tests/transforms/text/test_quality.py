import collections

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recordmill
from recordmill import ConfigError, transforms
from recordmill.io_connectors import ParquetSink, ParquetSource
from recordmill.transforms.text import quality
from recordmill.transforms.text.quality_rules import RULES
from tests.support import documents, text_judges
from tests.support.workbench import command, contents, values

THEIR_REASONS = {
    "gopher": "gopher_short_doc gopher_long_doc gopher_below_avg_threshold "
    "gopher_above_avg_threshold gopher_too_many_hashes gopher_too_many_ellipsis "
    "gopher_too_many_bullets gopher_too_many_end_ellipsis gopher_below_alpha_threshold "
    "gopher_enough_stop_words",
    "gopher_repetition": "dup_para_frac dup_para_char_frac dup_line_frac dup_line_char_frac "
    "top_2_gram top_3_gram top_4_gram " + " ".join(f"duplicated_{n}_n_grams" for n in range(5, 11)),
    "c4": "lorem_ipsum curly_bracket too_few_sentences",
    "fineweb": "line_punct_ratio short_line_ratio char_dup_ratio list_ratio",
}
CHINESE = (
    "今天早上，我们沿着河边走了很久，看见许多白色的鸟停在水面上。岸上的柳树已经发芽，"
    "孩子们在草地上放风筝。\n中午我们在一家小饭馆吃了面条，老板说这条街有一百多年的历史。"
    "下午下起了小雨，大家只好躲进书店里。\n傍晚雨停了，远处的山被夕阳照得通红。"
)
JAPANESE = (
    "朝早く起きて、駅まで歩きました。電車の中で新しい小説を読み始めたところ、とても面白くて"
    "降りる駅を忘れそうになりました。\n昼は友達と公園でお弁当を食べました。午後は図書館で"
    "歴史について調べ、夕方には商店街で野菜を買いました。\n明日は晴れるといいですね。"
)


def verdicts(job, texts, **options):
    """Each text's reason for going, and what is left of it."""
    dropped = job.folder / "dropped"
    step = {"type": "text_quality", "dropped": str(dropped), **options}
    write = {"allow_empty": True, "if_exists": "overwrite"}
    kept = job.through(job.parquet(id=range(len(texts)), text=texts), step, write=write)
    found = {n: (None, text) for n, text in zip(values(kept), values(kept, "text"), strict=True)}
    for row in recordmill.open_dataset(dropped).to_arrow().to_pylist():
        assert row["id"] not in found and row["text"] == texts[row["id"]]
        found[row["id"]] = row["reason"], None
    return [found[number] for number in range(len(texts))]


def reasons(job, texts, **options):
    return [reason for reason, _ in verdicts(job, texts, **options)]


@pytest.mark.judged
@pytest.mark.timeout(300)
def test_datatrove_gives_the_same_verdicts(job):
    texts = [*documents.spoilt(1500), "the end of words " * 25_001]
    for name, theirs in text_judges.ask(text_judges.datatrove_verdicts, texts).items():
        own = [rule.name for rule in RULES[name]]
        in_our_words = dict(zip(THEIR_REASONS[name].split(), own, strict=True))
        wanted = [(in_our_words[why], None) if why else (None, text) for why, text in theirs]
        found = verdicts(job, texts, rules=name)
        assert {why for why, _ in wanted} == {why for why, _ in found} == {None, *own}
        same = sum(one == other for one, other in zip(found, wanted, strict=True))
        print(f"{name}: {same / len(texts):.2%} have the same reason, or are left the same")
        assert same >= 0.98 * len(texts)
        counts = collections.Counter(why for why, _ in found if why)
        assert job.summary.steps[1]["reasons"] == counts
        assert job.summary.rows_filtered == counts.total()


def test_text_without_spaces_is_judged_and_reported(job):
    texts = [CHINESE, JAPANESE, "好的。", CHINESE[:20] * 30, documents.prose(1)]
    found = verdicts(job, texts, rules=["gopher_repetition", "gopher", "c4", "fineweb"])
    assert found[:2] == [(None, CHINESE), (None, JAPANESE)]
    assert [bool(reason) for reason, _ in found[2:]] == [True, True, False]
    dropped, met = job.summary.warnings
    assert "met 4 document(s) in a script without spaces" in met and "dropped 2 doc" in dropped


@pytest.mark.slow
def test_settings(job):
    german = "Der Hund und die Katze schlafen"
    texts = [german, None, " \n", "x" * 200]
    assert reasons(job, texts, rules="gopher") == ["min_words", "empty", "empty", "min_words"]
    lenient = {"min_words": None, "max_bytes": 100}
    assert reasons(job, texts, rules="gopher", set=lenient)[::3] == [None, "max_bytes"]
    lenient["stop_words"] = ["the", "and"]
    assert reasons(job, texts, rules="gopher", set=lenient)[0] == "min_stop_words"
    lenient["stop_words"] = ["und", "die", "das"]
    assert reasons(job, texts, rules="gopher", set=lenient)[0] is None
    for wrong, message in [
        ({"min_word": 1}, "Did you mean 'min_words'"),
        ({"min_sentences": 1}, "belongs to c4"),
        ({"max_bullet_lines": 90}, "a share from 0 to 1"),
        ({"min_words": True}, "a number from 0"),
    ]:
        with pytest.raises(ConfigError, match=message):
            reasons(job, texts, set=wrong)


@pytest.mark.slow
def test_later_rules_see_what_c4_leaves(job):
    text = documents.prose(5) + "\nHome" * 40 + "\nA last line with no full stop"
    assert reasons(job, [text], rules=["fineweb", "c4"]) == ["max_short_lines"]
    ((reason, left),) = verdicts(job, [text], rules=["c4", "fineweb"])
    assert reason is None and "\nHome" not in left and left.endswith("no full stop")


@given(st.lists(st.text(" \n\r.'’[]1aZ-…好ก😀\U000e0041\x85", max_size=30), min_size=1, max_size=5))
def test_c4_with_no_rule_only_strips_lines(texts):
    column = pa.array(["cut off", *texts])[1:]
    measured = quality._documents(column, np.ones(len(texts), bool))
    measured.gopher_repetition(), measured.fineweb(30)
    _, data, offsets = measured.c4(0, 1000, False, False, False, False)
    found = [bytes(data[offsets[n] : offsets[n + 1]]).decode() for n in range(len(texts))]
    assert found == ["\n".join(map(str.strip, text.splitlines())).strip() for text in texts]


@pytest.mark.slow
def test_dropped_rows_are_an_output_like_any_other(job):
    reader = job.parquet(text=["short", documents.prose(2)])
    step, writer = {"type": "text_quality", "dropped": "low"}, {"type": "write_csv", "path": "out"}
    assert [output.rows for output in job.run(reader, step, writer).outputs] == [1, 1]
    assert job.run(reader, step, writer).status == "up_to_date"
    assert command("verify", "low").returncode == 0
    before = contents("low")
    with pytest.raises(recordmill.DataError, match="no row reached"):
        job.run(reader, step | {"set": {"min_words": 10_000}}, writer, overwrite=True)
    assert contents("low") == before
    with pytest.raises(ConfigError, match="'dropped'.*'write_csv' already writes there"):
        job.run(reader, step | {"dropped": "out"}, writer)
    with pytest.raises(ConfigError, match="gain a column 'reason'"):
        job.run(job.parquet(text=["a"], reason=["b"]), step, writer)


@pytest.mark.slow
def test_dropped_rows_in_a_pipeline_of_ones_own(job):
    source = ParquetSource(path=job.parquet(text=["short", documents.prose(2)])["path"])
    with beam.Pipeline() as pipeline:
        kept = pipeline | transforms.Read(source) | transforms.TextQuality(dropped="low")
        _ = kept | transforms.Write(ParquetSink(path="out"))
    assert values("low", "reason") == ["min_words"]
    assert values("out", "text") == [documents.prose(2)]
