import random
from urllib.parse import urlsplit

import pytest

import recordmill
from tests.support.workbench import values


def kept(job, urls, hosts, **options):
    listed = job.parquet("hosts.parquet", text=hosts) | {"name": "hosts"}
    step = {"type": "block_urls", "against": "hosts", **options}
    out = job.through(listed, job.parquet(url=urls), step, write={"allow_empty": True})
    return values(out, "url")


def test_every_spelling_of_a_host_is_blocked_and_no_other_host(job):
    hosts = ["Spam.example.", "bücher.example", "xn--fa-hia.example", "10.1.2.3", "[::1]", "☃.test"]
    blocked = [
        "https://spam.example",
        "HTTP://WWW.SPAM.EXAMPLE.:8080/a?b#c",
        "https://good.example:secret@a@spam.example/",
        "https://spam.example\\@good.example/",
        "https://spam.example?good.example",
        " <https://sp%61m.example/>",
        "https://ｓｐａｍ。example/",
        "spam.example:80/page",
        "//a.b.spam.example",
        "https://xn--bcher-kva.example/",
        "https://BU\u0308CHER.example/",
        "https://faß.example/",
        "http://10.1.2.3:80/",
        "http://[::1]:80/",
        "http://xn--n3h.test/",
        f"http://{'a.' * 100_000}spam.example/",
    ]
    others = [
        "https://notspam.example/",
        "https://spam.example.org/",
        "https://spam.example@good.example/",
        "https://good.example/spam.example?u=a@spam.example",
        "https://fass.example/",
        "https://example/",
        "https://%ff\ufffd/",
        "",
        None,
    ]
    assert kept(job, blocked + others, hosts, dropped="gone") == others
    assert values("gone", "reason") == ["blocked_host"] * len(blocked)


def test_lists_as_people_keep_them(job):
    lines = ["\ufeff# z.test", "0.0.0.0 a.test b.test # ads", "||c.test^", "*.d.test", " .e.test\r"]
    lines += ["https://f.test/", "! z.test", "", None, "10.0.0.1 # a server"]
    urls = [f"http://{name}.test/" for name in "abcdefz"] + ["http://0.0.0.0/", "http://10.0.0.1"]
    assert kept(job, urls, lines) == ["http://z.test/", "http://0.0.0.0/"]


@pytest.mark.parametrize("entry", ["forum.test/one/thread", "ads*.test", "a.test,b.test"])
def test_an_entry_that_is_more_than_a_host_is_refused(job, entry):
    with pytest.raises(recordmill.DataError, match="entry 2 of `against`"):
        kept(job, ["http://forum.test/"], ["a.test", entry])


def test_an_empty_list_warns(job):
    assert kept(job, ["http://a.test/"], ["# none"]) and "no host" in job.summary.warnings[0]


def test_against_a_plain_model(job):
    rng = random.Random(0)

    def host(least):
        return ".".join(rng.choices(["a", "b", "ab", "Ba", "c"], k=rng.randint(least, 4)))

    hosts = [host(2) for _ in range(40)]
    urls = [f"http://{rng.choice(['', 'a.b@'])}{host(1)}:1/{host(1)}" for _ in range(500)]
    endings = tuple(f".{one.lower()}" for one in hosts)
    wanted = [url for url in urls if not f".{urlsplit(url).hostname}".endswith(endings)]
    assert kept(job, urls, hosts) == wanted and 50 < len(wanted) < 450
