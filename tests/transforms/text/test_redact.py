import random

from tests.support.workbench import values

# Keys are put together here, so that no scanner takes them for real ones.
PLANTED = {
    "email": ["ann@example.org", "O'Neil.b+x@mail.example.co.uk", "josé@bücher.example"],
    "ip": ["203.0.113.7", "192.168.1.20", "2001:db8::8a2e:370:7334", "2001:db8:0:1:1:1:1:1"],
    "phone": [
        *("+1 (415) 555-0132", "+44 20 7946 0958", "+14155550132", "+33 1 23 45 67 89"),
        *("(415) 555-0132", "415-555-0132", "1-800-555-0132", "415.555.0132", "+49 (0)30 1234567"),
        *("020 7946 0958", "01 23 45 67 89", "030/1234567", "+7\xa0495\xa0123-45-67"),
    ],
    "card": ["4111 1111 1111 1111", "5555-5555-5555-4444", "378282246310005", "3782 822463 10005"],
    "key": [
        "AKIA" + "A1" * 8,
        "ghp_" + "a1B" * 12,
        "sk-proj-" + "x_9-" * 10 + "z",
        "eyJ" + "hbGciOiJI.eyJ" + "zdWIiOiIx.c2ln",
        "-----BEGIN RSA " + f"PRIVATE KEY-----\n{'Ab1+' * 16}\nAb==\n-----END RSA PRIVATE KEY-----",
    ],
}
HARMLESS = [
    *("MA 02110-1301", "\n2.3.1.4 Arrays"),
    *("@ann", "logo@2x.png", "a@b", "react@18.2.0", "1.2.3", "1.2.3.4.5", "v1.2.3.4", "999.1.1.1"),
    *("version 1.2.3.4", "127.0.0.1", "12:30:45", "2024:10:11", "std::vector", "00:1a:2b:3c:4d:5e"),
    *("2026-01-31", "01.02.2026 10", "01-02-2026", "2026-01-02 03 04", "1 000 000 000", "+5"),
    *("978-3-16-148410-0", "0-306-40615-2", "3.4111111111111111", "4111 1111 1111 1112"),
    *("1700000000000", "+0.12345678", "+12.3456789", "3+14155550132", "100 200 3000", "1999-2004"),
    *("task-force-of-the-united-nations-2020", "token = read_the_next_token_now", "漁師は船で"),
]


def redacted(job, texts, **options):
    return values(job.through(job.parquet(text=texts), {"type": "redact", **options}), "text")


def test_what_is_planted_is_replaced_and_counted_and_nothing_else_changes(job):
    rng, texts, wanted = random.Random(0), [None, ""], [None, ""]
    items = [(one, f"[{kind.upper()}]") for kind, own in PLANTED.items() for one in own]
    items += [(one, one) for one in HARMLESS]
    for chosen in [*([item] for item in items), *(rng.choices(items, k=5) for _ in range(200))]:
        glue = rng.choice([" and ", ", or ", ".\nThen ", "; ", "、または"])
        for side, made in enumerate((texts, wanted)):
            made.append(glue.join(item[side] for item in chosen))
    assert redacted(job, texts) == wanted
    for kind in PLANTED:
        count = "".join(wanted[1:]).count(f"[{kind.upper()}]")
        assert job.summary.steps[1][f"{kind}s_redacted"] == count


def test_only_the_named_kinds(job):
    text = "ann@example.org at 203.0.113.7:80"
    assert redacted(job, [text], kinds="ip") == ["ann@example.org at [IP]:80"]


def test_a_secret_is_known_by_its_name(job):
    assert redacted(job, [f'API_KEY = "{"q7" * 12}"']) == ['API_KEY = "[KEY]"']


def test_long_runs_take_no_quadratic_time(job):
    texts = [piece * 100_000 + " a@example.org" for piece in ("a", "1.", "01 ", "a@", "2001:")]
    assert all(text.endswith(" [EMAIL]") for text in redacted(job, texts))
