"""`hf://` inputs, through the Hub's own client and a stand-in for the Hub on loopback."""

import hashlib
import http.server
import json
import os
import re
import threading
from urllib.parse import parse_qs, unquote, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.workbench import command, manifest, values

pytestmark = pytest.mark.slow
REPO, TOKEN, COMMIT = "pier/fish", "hf_dummy", "c" * 40


class Hub(http.server.BaseHTTPRequestHandler):
    """One private dataset, whose files are those of `server.folder`."""

    def log_message(self, *_):
        pass

    def _reply(self, status, body=b"", **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body if self.command != "HEAD" else b"")

    def _entry(self, path):
        content = path.read_bytes() if path.is_file() else b""
        return {
            "type": "file" if path.is_file() else "directory",
            "path": str(path.relative_to(self.server.folder)),
            "size": len(content),
            "oid": hashlib.sha1(content).hexdigest(),
        }

    def do_GET(self):
        url, folder = unquote(urlsplit(self.path).path), self.server.folder
        match = re.fullmatch(rf"(?:/api)?/datasets/{REPO}(?:/([\w-]+)/\w+/?(.*))?", url)
        if not match or self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self._reply(401, X_Error_Code="RepoNotFound")
        action, path = match[1], folder / (match[2] or "")
        if action in (None, "revision"):
            return self._reply(200, {"id": REPO, "sha": COMMIT})
        if action == "paths-info":
            asked = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
            paths = (folder / name for name in asked["paths"])
            return self._reply(200, [self._entry(one) for one in paths if one.exists()])
        if action == "tree" and path.is_dir():
            return self._reply(200, list(map(self._entry, sorted(path.iterdir()))))
        if action != "resolve" or not path.is_file():
            return self._reply(404, X_Error_Code="EntryNotFound")
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "bytes=0-")
        content = path.read_bytes()[int(wanted[1]) : int(wanted[2]) + 1 if wanted[2] else None]
        return self._reply(206 if self.headers["Range"] else 200, content)

    do_HEAD = do_POST = do_GET


@pytest.fixture
def on_hub(tmp_path):
    """Runs a command whose Hub is the stand-in."""
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.folder = tmp_path / "repo"
    (server.folder / "data").mkdir(parents=True)
    (server.folder / "README.md").write_text("# Fish")
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    settings = {
        "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
        "HF_HOME": str(tmp_path / "home"),
        "HF_HUB_OFFLINE": "0",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_DISABLE_XET": "1",
        "NO_PROXY": "127.0.0.1",
    }
    yield lambda *words, token=TOKEN: command(
        *words, env=os.environ | settings | {"HF_TOKEN": token}, cwd=tmp_path
    )
    server.shutdown()
    server.server_close()


def test_a_split_is_read_with_its_features_and_watched(tmp_path, on_hub):
    label = {"names": ["cod", "eel"], "_type": "ClassLabel"}
    about = {"huggingface": json.dumps({"info": {"features": {"id": label}}})}

    def upload(split, ids):
        table = pa.table({"id": ids}).replace_schema_metadata(about)
        pq.write_table(table, tmp_path / f"repo/data/{split}-00000-of-00001.parquet")

    upload("train", [0, 1])
    upload("test", [1])
    convert = ["convert", f"hf://datasets/{REPO}", "out", "--to", "parquet"]
    done = on_hub(*convert, "-O", "split=train")
    assert done.returncode == 0, done.stderr
    assert values(tmp_path / "out") == [0, 1]
    assert manifest(tmp_path / "out")["features"] == {"id": label}

    upload("train", [1, 0])
    on_hub(*convert, "-O", "split=train", "--overwrite")
    assert values(tmp_path / "out") == [1, 0]


def test_a_pattern_at_a_revision_and_a_wrong_token(tmp_path, on_hub):
    (tmp_path / "repo/data/a.jsonl").write_text('{"id": 7}\n')
    path = f"hf://datasets/{REPO}@v1/data/*.jsonl"
    done = on_hub("cat", path)
    assert json.loads(done.stdout or "null") == {"id": 7}, done.stderr
    refused = on_hub("cat", path, token="hf_wrong")
    assert refused.returncode == 1 and "HF_TOKEN" in refused.stderr, refused.stderr
    assert "hf_wrong" not in refused.stderr and "Traceback" not in refused.stderr
