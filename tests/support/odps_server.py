"""A stand-in for MaxCompute on loopback, which speaks enough of its protocol for pyodps.

It shows that the client is used rightly. It cannot show how the real service behaves.

    with odps_server() as server:
        url = server.create("clicks", {"id": "bigint"}, partition_keys=["ds"])
        server.put("clicks", pa.table({"id": [1, 2]}), "ds=1")
        OdpsSource(table=f"{url}/ds=1", **server.options)    # with CREDENTIALS in the environment
"""

import contextlib
import email.utils
import itertools
import json
import re
import struct
import threading
import uuid
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit
from xml.sax.saxutils import escape, quoteattr

import crc32c
import pyarrow as pa
from odps.tunnel.io.types import odps_type_to_arrow_type
from odps.types import validate_data_type

PROJECT = "proj"
CREDENTIALS = {
    "ALIBABA_CLOUD_ACCESS_KEY_ID": "dummy-key-id",
    "ALIBABA_CLOUD_ACCESS_KEY_SECRET": "dummy-key-secret",
}
CHUNK = 65_536
REPLY_BATCH_ROWS = 1000


class RefusalError(Exception):
    def __init__(self, status, code, message=""):
        self.status, self.code, self.message = status, code, message or code


def checksum(data):
    return struct.pack(">I", crc32c.crc32c(data))


def framed(payload):
    whole = len(payload) // CHUNK * CHUNK
    chunks = [payload[start : start + CHUNK] for start in range(0, whole, CHUNK)]
    body = b"".join(chunk + checksum(chunk) for chunk in chunks)
    return struct.pack(">I", CHUNK) + body + payload[whole:] + checksum(payload)


def unframed(data):
    (size,) = struct.unpack(">I", data[:4])
    pieces = [data[start : start + size + 4] for start in range(4, len(data), size + 4)]
    payload = b"".join(piece[:-4] for piece in pieces)
    wanted = [checksum(piece[:-4]) for piece in pieces[:-1]] + [checksum(payload)]
    if [piece[-4:] for piece in pieces] != wanted:
        raise RefusalError(400, "MalformedDataStream")
    return payload


@dataclass
class Table:
    columns: dict
    keys: list
    partitions: dict = field(default_factory=dict)
    """Rows by `ds=1,hour=2`, or by the empty text in a table without partitions."""
    modified: dict = field(default_factory=dict)

    @property
    def arrow_schema(self):
        kinds = {
            name: pa.string()
            if kind == "json"
            else odps_type_to_arrow_type(validate_data_type(kind))
            for name, kind in self.columns.items()
        }
        return pa.schema(kinds)

    @property
    def described(self):
        columns = [
            {"name": n, "type": kind, "isNullable": True} for n, kind in self.columns.items()
        ]
        keys = [{"name": name, "type": "string"} for name in self.keys]
        return {"columns": columns, "partitionKeys": keys}


class OdpsServer:
    def __init__(self, port):
        self.endpoint = f"http://127.0.0.1:{port}"
        self.options = {"endpoint": f"{self.endpoint}/api", "tunnel_endpoint": self.endpoint}
        self.environment = CREDENTIALS | {
            "ODPS_ENDPOINT": self.options["endpoint"],
            "ODPS_TUNNEL_ENDPOINT": self.endpoint,
        }
        self.tables = {}
        self.calls = Counter()
        """How many requests of each kind came: download, data, upload, block, commit."""
        self.columns_asked = []
        self.closing_polls = 8
        self._faults = defaultdict(deque)
        self._sessions = {}
        self._clock = itertools.count(1_700_000_000)
        self._lock = threading.Lock()

    def create(self, name, columns, partition_keys=()):
        """Makes a table from MaxCompute type names, and gives its URL."""
        table = self.tables[name] = Table(dict(columns), list(partition_keys))
        if not partition_keys:
            self.put(name, table.arrow_schema.empty_table())
        return f"odps://{PROJECT}/tables/{name}"

    def put(self, name, rows, partition=""):
        table = self.tables[name]
        table.partitions[partition] = rows.cast(table.arrow_schema)
        table.modified[partition] = next(self._clock)

    def rows(self, name, partition=""):
        return self.tables[name].partitions[partition]

    def fail(self, kind, fault, times=1):
        """Spoils the next requests of a kind.

        Any kind: `throttle`, `deny`, `lost_reply`. `data` only: `short`, `empty`, `checksum`.
        `commit` only: `slow`, `slow_lost_reply` and `slow_failure` leave the upload closing for
        the next `closing_polls` questions about it.
        """
        self._faults[kind].extend([fault] * times)

    def answer(self, method, path, query, body):
        with self._lock:
            if path == f"/api/projects/{PROJECT}/tunnel":
                return self.endpoint.removeprefix("http://").encode()
            route = re.fullmatch(rf"(/api)?/projects/{PROJECT}(?:/schemas/\w+)?/tables/(\w+)", path)
            if not route or route[2] not in self.tables:
                raise RefusalError(404, "NoSuchObject")
            partition = query.get("partition", "").replace("'", "")
            if route[1]:
                return self._metadata(route[2], partition, "partitions" in query).encode()
            kind = _kind(method, query)
            self.calls[kind] += 1
            fault = self._faults[kind].popleft() if self._faults[kind] else None
            if fault == "throttle":
                raise RefusalError(429, "FlowExceeded")
            if fault == "deny":
                raise RefusalError(403, "NoPermission", f"denied: {list(CREDENTIALS.values())}")
            reply = getattr(self, f"_{kind}")(route[2], partition, query, body, fault)
            if fault in ("lost_reply", "slow_lost_reply"):
                raise RefusalError(504, "GatewayTimeout")
            return reply if isinstance(reply, bytes) else json.dumps(reply).encode()

    def _metadata(self, name, prefix, listing):
        table = self.tables[name]
        if not listing:
            modified = email.utils.formatdate(max(table.modified.values(), default=0), usegmt=True)
            schema = escape(json.dumps(table.described | {"size": 0}))
            return (
                f'<Table><Name>{name}</Name><Schema format="Json">{schema}</Schema>'
                f"<LastModifiedTime>{modified}</LastModifiedTime></Table>"
            )
        entries = [
            "".join(
                f"<Column Name={quoteattr(key)} Value={quoteattr(value)}/>"
                for key, value in (pair.split("=") for pair in spec.split(","))
            )
            + f"<LastModifiedTime>{table.modified[spec]}</LastModifiedTime>"
            + "<PartitionSize>0</PartitionSize>"
            for spec in table.partitions
            if not prefix or f"{spec},".startswith(f"{prefix},")
        ]
        listed = "".join(f"<Partition>{entry}</Partition>" for entry in entries)
        return f"<Partitions><Marker></Marker>{listed}</Partitions>"

    def _require(self, name, partition):
        if partition not in self.tables[name].partitions:
            raise RefusalError(404, "NoSuchPartition")

    def _download(self, name, partition, query, body, fault):
        self._require(name, partition)
        session = uuid.uuid4().hex
        self._sessions[session] = self.tables[name].modified[partition]
        return self._status(name, partition, {"downloadid": session}, body, fault)

    def _upload(self, name, partition, query, body, fault):
        table = self.tables[name]
        if query.get("create_partition") and partition not in table.partitions:
            self.put(name, table.arrow_schema.empty_table(), partition)
        self._require(name, partition)
        session = uuid.uuid4().hex
        self._sessions[session] = {"status": "normal", "blocks": {}, "new": "overwrite" in query}
        return self._status(name, partition, {"uploadid": session}, body, fault)

    def _status(self, name, partition, query, body, fault):
        reply = {"Schema": self.tables[name].described, "Status": "normal"}
        if "downloadid" in query:
            count = len(self.rows(name, partition))
            return reply | {"DownloadID": query["downloadid"], "RecordCount": count}
        upload = self._sessions[query["uploadid"]]
        if upload["status"] == "closing":
            upload["polls"] -= 1
            if upload["polls"] < 0:
                self._close(name, partition, upload)
        return reply | {
            "UploadID": query["uploadid"],
            "Status": upload["status"],
            "UploadedBlockList": [{"BlockID": block} for block in upload["blocks"]],
        }

    def _data(self, name, partition, query, body, fault):
        if self._sessions[query["downloadid"]] != self.tables[name].modified[partition]:
            raise RefusalError(400, "TableModified")
        start, count = map(int, query["rowrange"].strip("()").split(","))
        count = {"short": count // 2, "empty": 0}.get(fault, count)
        rows = self.rows(name, partition).slice(start, count)
        asked = query["columns"].split(",") if "columns" in query else rows.column_names
        self.columns_asked.append(asked)
        rows = rows.select([column for column in rows.column_names if column in asked])
        batches = rows.to_batches(REPLY_BATCH_ROWS) if count else []
        reply = bytearray(framed(b"".join(batch.serialize().to_pybytes() for batch in batches)))
        if fault == "checksum":
            reply[len(reply) * 3 // 4] ^= 1
        return bytes(reply)

    def _open_upload(self, query):
        upload = self._sessions[query["uploadid"]]
        if upload["status"] != "normal":
            raise RefusalError(409, "StatusConflict")
        return upload

    def _block(self, name, partition, query, body, fault):
        if not 0 <= int(query["blockid"]) < 20_000:
            raise RefusalError(400, "InvalidArgument")
        stream = self.tables[name].arrow_schema.serialize().to_pybytes() + unframed(body)
        rows = pa.ipc.open_stream(stream).read_all()
        rows.validate(full=True)
        self._open_upload(query)["blocks"][int(query["blockid"])] = rows
        return b""

    def _commit(self, name, partition, query, body, fault):
        upload = self._open_upload(query)
        polls = self.closing_polls if fault and fault.startswith("slow") else 0
        upload.update(status="closing", polls=polls, fails=fault == "slow_failure")
        return self._status(name, partition, query, body, fault)

    def _close(self, name, partition, upload):
        if upload["fails"]:
            upload["status"] = "critical"
            return
        old = self.rows(name, partition)
        blocks = [rows for _, rows in sorted(upload["blocks"].items())]
        self.put(name, pa.concat_tables([old[:0] if upload["new"] else old, *blocks]), partition)
        upload["status"] = "closed"


def _kind(method, query):
    for word, kind in {"downloads": "download", "uploads": "upload", "data": "data"}.items():
        if word in query:
            return kind
    return {"PUT": "block", "POST": "commit", "GET": "status"}[method]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def _serve(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        try:
            status, reply = (
                200,
                self.server.odps.answer(self.command, url.path, query, self._body()),
            )
        except RefusalError as refusal:
            facts = {"Code": refusal.code, "Message": refusal.message}
            status, reply = refusal.status, json.dumps(facts).encode()
        self.send_response(status)
        self.send_header("x-odps-request-id", uuid.uuid4().hex)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_POST = do_PUT = _serve

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def odps_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        http.odps = OdpsServer(http.server_address[1])
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield http.odps
        finally:
            http.shutdown()
