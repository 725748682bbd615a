"""`audio` decodes with FFmpeg, and is held against libsndfile and SciPy."""

import gc
import io
import json
import tarfile
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pytest
import scipy.signal
import soundfile

import recordmill
from recordmill.errors import DataError
from recordmill.transforms.media.samples import Preparation
from tests.support.workbench import values


def tones(rate, seconds=2.0):
    times = np.arange(int(rate * seconds))[:, None] / rate
    return 0.4 * np.sin(2 * np.pi * times * [440, 1250])


def saved(samples, rate, format, subtype=None):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, subtype, format=format)
    return file.getvalue()


def decoded(content):
    return soundfile.read(io.BytesIO(content), always_2d=True)[0]


CLIPS = [
    ("wav", "PCM_16", 44100),
    ("wav", "PCM_24", 48000),
    ("wav", "PCM_U8", 8000),
    ("wav", "FLOAT", 22050),
    ("wav", "DOUBLE", 22050),
    ("wav", "ULAW", 8000),
    ("flac", "PCM_16", 44100),
    ("aiff", "PCM_16", 44100),
    ("nist", "PCM_16", 16000),
    ("mp3", None, 44100),
    ("ogg", "VORBIS", 44100),
    ("ogg", "OPUS", 48000),
]


@pytest.mark.parametrize(("format", "subtype", "rate"), CLIPS)
def test_samples_agree_with_another_decoder(job, format, subtype, rate):
    content = saved(tones(rate), rate, format, subtype)
    reader, wanted = job.parquet(content=[content]), decoded(content)
    (row,) = job.table(reader, {"type": "audio"}).to_pylist()
    assert row == {
        "content": content,
        "seconds": len(wanted) / rate,
        "sample_rate": rate,
        "channels": 2,
    }

    (same,) = values(job.through(reader, {"type": "audio", "encode_as": "flac"}), "content")
    error = 0 if subtype and subtype.startswith(("PCM", "ULAW")) else 1e-4
    # libsndfile's Opus encoder leaves noise in the last 6 ms, which each decoder reads its own way.
    end = -320 if subtype == "OPUS" else None
    assert same[:4] == b"fLaC" and np.abs(decoded(same) - wanted)[:end].max() <= error

    (row,) = job.table(reader, {"type": "audio", "sample_rate": 16000, "mono": True}).to_pylist()
    assert (row["seconds"], row["sample_rate"], row["channels"]) == (2, 16000, 1)
    resampled = scipy.signal.resample_poly(wanted.mean(axis=1), 16000, rate)
    assert np.abs(decoded(row["content"])[:, 0] - resampled)[200:-200].max() < 5e-3


def test_a_phones_recording(job):
    file = io.BytesIO()
    with av.open(file, "w", "ipod") as out:
        stream = out.add_stream("aac", 44100)
        frame = av.AudioFrame.from_ndarray(tones(44100).T.astype(np.float32, order="C"), "fltp")
        frame.sample_rate = 44100
        out.mux([*stream.encode(frame), *stream.encode()])
    (row,) = job.table(
        job.parquet(content=[file.getvalue()]), {"type": "audio", "mono": True}
    ).to_pylist()
    assert row["seconds"] == pytest.approx(2, abs=0.05)
    assert decoded(row["content"]).std() == pytest.approx(0.2, abs=0.01)


def test_a_tag_that_is_not_utf8_is_passed_over(job):
    file = io.BytesIO()
    with soundfile.SoundFile(file, "w", 8000, 2, format="wav") as out:
        out.title = "Gruesse"
        out.write(tones(8000))
    content = file.getvalue().replace(b"Gruesse", "Grüße!!".encode("latin1"))
    assert job.table(job.parquet(content=[content]), {"type": "audio"})["seconds"].to_pylist() == [
        2
    ]


def test_broken_cut_and_long_clips_are_bad_rows_and_a_playlist_is_not_followed(job):
    wav, flac = (saved(tones(8000), 8000, format) for format in ("wav", "flac"))
    Path("private.wav").write_bytes(wav)
    bad = {
        b"not a clip": "no known audio format",
        b"": "no known audio format",
        b"ffconcat version 1.0\nfile private.wav\n": "no known audio format",
        wav[:9000]: "shorter than its header",
        flac[:-2000]: "cannot decode",
        saved(tones(8000, 4), 8000, "flac"): "longer than 3 s",
    }
    reader, step = (
        job.parquet(id=range(7), content=[*bad, wav]),
        {"type": "audio", "max_seconds": 3},
    )
    with pytest.raises(DataError, match=r"in\.parquet.* 1.*cannot decode the clip"):
        job.through(reader, step)
    out = job.through(reader, step | {"max_bad_rows": 6})
    reasons = [
        json.loads(line)["reason"] for f in (out / "_rejects").iterdir() for line in f.open()
    ]
    assert values(out) == [6]
    assert all(cause in reason for cause, reason in zip(bad.values(), reasons, strict=True))


def test_lists_and_nulls_pass_through_load_files_and_audio(job):
    Path("files").mkdir()
    for name, seconds in [("a", 1), ("b", 2)]:
        Path("files", name).write_bytes(saved(tones(8000, seconds), 8000, "wav"))
    Path("files", "broken").write_text("no")
    names = [["a", None, "b"], None, ["a", "missing", "gone"], [], ["broken", "broken", "a"], ["b"]]
    table = job.table(
        job.parquet(id=range(6), names=names),
        {"type": "load_files", "path_column": "names", "root": "files", "max_bad_rows": 1},
        {"type": "audio", "mono": True, "max_bad_rows": 1},
    )
    assert table["id"].to_pylist() == [0, 1, 3, 5]
    assert table["seconds"].to_pylist() == [[1, None, 2], None, [], [2]]
    assert decoded(table["content"][0][2].as_py()).shape == (16000, 1)
    reader = job.parquet(content=pa.array([None], pa.binary()))
    assert set(job.table(reader, {"type": "audio"}).to_pylist()[0].values()) == {None}


def test_the_speech_job(job):
    Path("in").mkdir()
    for name, seconds in {"a.mp3": 1, "b.WAV": 0.1, "c.flac": 31, "d.ogg": 3}.items():
        Path("in", name).write_bytes(saved(tones(22050, seconds), 22050, name[2:]))
        Path("in", f"{name[0]}.txt").write_text(f"Clip {name[0]}.\r\n")
    recordmill.run("speech", {"input": "in", "output": "out"})
    with tarfile.open(next(Path("out").glob("part-*"))) as shard:
        members = {one.name: shard.extractfile(one).read() for one in shard}
    assert sorted(members) == [
        f"{stem}.{kind}" for stem in "ad" for kind in ("flac", "json", "txt")
    ]
    assert members["d.txt"] == b"Clip d." and decoded(members["d.flac"]).shape == (48000, 1)


def test_resamplers_do_not_pile_up_between_collections():
    content = saved(tones(8000, 0.1), 8000, "wav")
    gc.collect()
    gc.disable()
    try:
        for _ in range(20):
            Preparation(None, False, None, 60).apply(content, print)
        graphs = sum(type(kept) is av.filter.Graph for kept in gc.get_objects())
    finally:
        gc.enable()
    assert graphs == 0


@pytest.mark.parametrize("channels", [8, 10])
def test_many_channels_keep_their_samples(job, channels):
    samples = np.tile(tones(16000), channels // 2)
    content = saved(samples, 16000, "ogg", "VORBIS")
    step = {"type": "audio", "mono": True}
    (mono,) = values(job.through(job.parquet(content=[content]), step), "content")
    assert np.abs(decoded(mono)[:, 0] - decoded(content).mean(axis=1)).max() < 1e-4


def test_a_clip_whose_channels_change_is_a_bad_row(job):
    sound = tones(44100)
    content = saved(sound, 44100, "mp3") + saved(sound[:, 0], 44100, "mp3")
    with pytest.raises(DataError, match="change midway"):
        job.table(job.parquet(content=[content]), {"type": "audio"})


def test_samples_of_64_bit_integers(job):
    levels, file = (tones(8000) * 2**15).astype(np.int16), io.BytesIO()
    with av.open(file, "w", format="wav") as wav:
        stream = wav.add_stream("pcm_s64le", rate=8000, layout="stereo")
        frame = av.AudioFrame.from_ndarray(levels.reshape(1, -1), format="s16", layout="stereo")
        frame.sample_rate = 8000
        wav.mux(stream.encode(frame) + stream.encode(None))
    step = {"type": "audio", "encode_as": "flac"}
    (same,) = values(job.through(job.parquet(content=[file.getvalue()]), step), "content")
    assert np.array_equal(decoded(same), levels / 2**15)
