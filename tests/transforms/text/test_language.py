import pytest

import recordmill
from tests.support import text_judges
from tests.support.workbench import values
from tests.transforms.text.test_languages import PROSE

STEP = {"type": "language"}


@pytest.mark.slow
def test_it_adds_what_the_model_says(job):
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    model = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
    long = "Home About Contact Privacy " * 10 + PROSE["fi"] * 30
    table = job.table(job.parquet(text=[*PROSE.values(), long, "12 34", "", None]), STEP)
    assert table["language"].to_pylist() == [*PROSE, "fi", "und", "und", "und"]
    scores = table["language_score"].to_pylist()
    assert scores[:10] == pytest.approx([model.classify(text)[1] for text in PROSE.values()])
    assert scores[-3:] == [0, 0, 0]


@pytest.mark.slow
def test_keep_and_min_score(job):
    reader = job.parquet(text=[PROSE["de"], PROSE["ru"], "die Tür", PROSE["ko"]])
    out = job.through(reader, STEP | {"keep": ["de", "ko"], "min_score": 0.95, "dropped": "gone"})
    assert values(out, "language") == ["de", "ko"]
    assert values("gone", "reason") == ["language", "min_score"]
    assert values("gone", "language") == ["ru", "de"]
    with pytest.raises(recordmill.ConfigError, match="no language 'eng'.*'en'"):
        job.through(reader, STEP | {"keep": "eng"})


@pytest.mark.judged
def test_a_fasttext_file(job):
    lines = [f"__label__{code} {one}" for code, text in PROSE.items() for one in text.split(". ")]
    path, texts = job.folder / "lid.bin", list(PROSE.values())
    said = text_judges.ask(text_judges.fasttext_model, lines, str(path), texts)
    reader = job.parquet(text=[text.replace(". ", ".\n") for text in texts])
    step = STEP | {"model": "lid.bin"}
    table = job.table(reader, step)
    assert [f"__label__{code}" for code in table["language"].to_pylist()] == [
        one[0] for one in said
    ]
    assert table["language_score"].to_pylist() == pytest.approx([one[1] for one in said], abs=1e-4)
    assert values(job.through(reader, step | {"keep": "ru"}), "language") == ["ru"]
    with pytest.raises(recordmill.ConfigError, match="no language 'en'"):
        job.through(reader, step | {"keep": "en"})
    whole = path.read_bytes()
    for damaged in (b"", b"<html>" * 100, whole[:200], whole[:-1]):
        path.write_bytes(damaged)
        with pytest.raises(recordmill.ConfigError, match="no whole fastText"):
            job.through(reader, step)
