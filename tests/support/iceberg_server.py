"""A stand-in for an Iceberg REST catalog on loopback, as strict as any that is known.

It refuses staged creation, and gives each new table a location of its own. Its store admits only
what the catalog vended or signed for that table. It cannot show how a real catalog behaves.
"""

import contextlib
import json
import re
import threading
import uuid
from collections import defaultdict, deque
from urllib.parse import unquote, urlsplit

from pyiceberg.catalog.rest import CreateTableRequest
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.table import CommitTableRequest
from pyiceberg.table.metadata import new_table_metadata
from pyiceberg.table.update import update_table_metadata

from tests.support.loopback import s3_gate, serving

TOKEN = "dummy-catalog-token"
SECRET_MARK = "vended-secret"


class RefusalError(Exception):
    pass


class RestCatalog:
    def __init__(self, warehouse, gate):
        self.warehouse, self.gate = warehouse, gate
        self.access = "config"
        """How a table's files are reached: `config`, `storage-credentials`, `signer`,
        `remote-signing-enabled` or `py-io-impl`."""
        self.namespaces, self.tables = set(), {}
        self.locations = []
        """Every location that was ever given out."""
        self.url = None
        self._faults = defaultdict(deque)
        self._lock = threading.Lock()
        gate.admits = self._admits

    def fail(self, kind, fault):
        """Spoils the next `create`, `load`, `commit` or `drop`: `deny`, `lost_reply`, `garbled`."""
        self._faults[kind].append(fault)

    def _admits(self, method, path, headers):
        shown = f"{headers['X-Amz-Security-Token']} {headers['Authorization']}"
        table = re.search(rf"{SECRET_MARK}-(\w+)", shown)
        # A deletion of many objects names them in its body.
        return bool(table) and (table[1] in path or "?delete" in path)

    def answer(self, method, path, headers, body):
        try:
            if headers["Authorization"] != f"Bearer {TOKEN}":
                raise RefusalError(401, f"not {headers['Authorization']}")
            with self._lock:
                status, reply = 200, self._route(method, unquote(urlsplit(path).path), body)
        except RefusalError as refusal:
            status, message = refusal.args
            reply = {"error": {"message": message, "type": "Refusal", "code": status}}
        return status, {}, json.dumps(reply).encode()

    def _route(self, method, path, body):
        match method, *path.split("/")[2:]:
            case "GET", "config":
                store = {"s3.endpoint": self.gate.url, "s3.region": "us-east-1"}
                return {"defaults": store, "overrides": {}}
            case "POST", "sign", table:
                scope = "Credential=signer/20260101/us-east-1/s3/aws4_request, SignedHeaders=host"
                signed = f"AWS4-HMAC-SHA256 {scope}, Signature={SECRET_MARK}-{table}"
                return {"uri": json.loads(body)["uri"], "headers": {"Authorization": [signed]}}
            case "POST", "namespaces":
                self.namespaces.add(".".join(json.loads(body)["namespace"]))
                return json.loads(body)
            case "POST", "namespaces", namespace, "tables":
                return self._spoilt("create", namespace, body)
            case _, "namespaces", namespace, "tables", name:
                if f"{namespace}.{name}" not in self.tables:
                    raise RefusalError(404, "no such table")
                kind = {"GET": "load", "POST": "commit", "DELETE": "drop"}[method]
                return self._spoilt(kind, f"{namespace}.{name}", body)
        raise RefusalError(404, "no such route")

    def _spoilt(self, kind, name, body):
        fault = self._faults[kind].popleft() if self._faults[kind] else None
        if fault == "deny":
            raise RefusalError(403, f"you may not {kind} this")
        reply = getattr(self, f"_{kind}")(name, body)
        if fault == "lost_reply":
            raise RefusalError(504, "the gateway timed out")
        return {"config": reply["config"]} if fault == "garbled" else reply

    def _create(self, namespace, body):
        asked = CreateTableRequest.model_validate(
            {"location": None, "partition-spec": None, "write-order": None} | json.loads(body)
        )
        name = f"{namespace}.{asked.name}"
        if asked.stage_create:
            raise RefusalError(400, "stage-create is not supported")
        if namespace not in self.namespaces:
            raise RefusalError(404, "no such namespace")
        if name in self.tables:
            raise RefusalError(409, "the table exists")
        self.locations.append(location := f"{self.warehouse}/{uuid.uuid4().hex}")
        self.tables[name] = new_table_metadata(
            asked.table_schema, asked.partition_spec, asked.write_order, location, asked.properties
        )
        return self._load(name, body)

    def _load(self, name, body):
        metadata = self.tables[name]
        version = f"{metadata.last_updated_ms}-{metadata.last_sequence_number}"
        return {
            "metadata-location": f"{metadata.location}/metadata/{version}.metadata.json",
            "metadata": json.loads(metadata.model_dump_json()),
        } | self._access(metadata.location)

    def _access(self, location):
        table = location.rpartition("/")[2]
        keys = {
            "s3.access-key-id": "vended-key",
            "s3.secret-access-key": f"{SECRET_MARK}-key",
            "s3.session-token": f"{SECRET_MARK}-{table}",
        }
        signer = {"s3.signer.uri": self.url, "s3.signer.endpoint": f"v1/sign/{table}"}
        return {
            "config": {"config": keys},
            "storage-credentials": {"storage-credentials": [{"prefix": location, "config": keys}]},
            "signer": {"config": signer | {"s3.signer": "S3V4RestSigner"}},
            "remote-signing-enabled": {"config": signer | {"s3.remote-signing-enabled": "true"}},
            "py-io-impl": {
                "config": signer
                | {"s3.signer": "S3V4RestSigner", "py-io-impl": "pyiceberg.io.fsspec.FsspecFileIO"}
            },
        }[self.access]

    def _commit(self, name, body):
        asked = CommitTableRequest.model_validate_json(body)
        try:
            for requirement in asked.requirements:
                requirement.validate(self.tables[name])
        except CommitFailedException as conflict:
            raise RefusalError(409, str(conflict)) from None
        self.tables[name] = update_table_metadata(self.tables[name], asked.updates)
        return self._load(name, body)

    def _drop(self, name, body):
        del self.tables[name]
        return {}


@contextlib.contextmanager
def rest_catalog(warehouse, s3_endpoint):
    with s3_gate(s3_endpoint) as gate:
        catalog = RestCatalog(warehouse, gate)
        with serving(catalog.answer) as catalog.url:
            yield catalog
