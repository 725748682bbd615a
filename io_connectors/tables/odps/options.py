"""Naming a MaxCompute table, and the service that holds it."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from typing import Any, Self

import pydantic

from recordmill.errors import ConfigError
from recordmill.io_connectors.tables.partitions import Partition, parse_partition, partition_text
from recordmill.io_connectors.tables.secrets import holds_secret
from recordmill.options import Options, require_extra

_URL = re.compile(r"odps://([\w-]+)(?:/schemas/(\w+))?/tables/(\w+)(?:/(.+?))?/?", re.ASCII)
_ENDPOINT_VARIABLES = {"endpoint": "ODPS_ENDPOINT", "tunnel_endpoint": "ODPS_TUNNEL_ENDPOINT"}


@dataclass(frozen=True)
class Address:
    project: str
    schema: str | None
    name: str
    partition: Partition

    def url(self, partition: Partition | None = None) -> str:
        schema = f"/schemas/{self.schema}" if self.schema else ""
        table = f"odps://{self.project}{schema}/tables/{self.name}"
        return f"{table}/{partition_text(partition)}" if partition else table


def tunnel_spec(partition: Partition) -> str | None:
    """The partition as the service spells it, which has no way to escape a character."""
    for key, value in partition.items():
        if not value or value != value.strip() or re.search(r"""[,='"/<>]""", value):
            raise ConfigError(
                f"the value of '{key}' cannot be empty, start or end with a space, "
                """or hold any of , = ' " / < >""",
                key="partition",
            )
    return ",".join(f"{key}={value}" for key, value in partition.items()) or None


class OdpsOptions(Options):
    table: str
    """`odps://project/tables/name`, with `/ds=1` after it for a partition."""
    endpoint: str | None = None
    """The service's URL. Required, here or in `ODPS_ENDPOINT`."""
    tunnel_endpoint: str | None = None
    """The Tunnel's URL. By default `ODPS_TUNNEL_ENDPOINT`, or what the service says."""
    retries: int = pydantic.Field(12, ge=0, le=100)
    """How often to repeat a throttled or failed request. Waits double from 0.25 s to 64 s."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _with_endpoints(cls, given: Any) -> Any:
        # Settled where the job starts, so that all workers talk to the same service.
        unset = (key for key in _ENDPOINT_VARIABLES if not given.get(key))
        return given | {key: os.environ.get(_ENDPOINT_VARIABLES[key]) or None for key in unset}

    @pydantic.model_validator(mode="after")
    def _usable(self) -> Self:
        require_extra("odps", "odps")
        tunnel_spec(self.address.partition)
        if not self.endpoint:
            raise ConfigError("this key is required, unless ODPS_ENDPOINT is set.", key="endpoint")
        for key in _ENDPOINT_VARIABLES:
            url = getattr(self, key)
            if url and (not re.match(r"https?://\w", url) or holds_secret(url)):
                raise ConfigError("should be an https:// or http:// URL with no password.", key=key)
        return self

    @property
    def address(self) -> Address:
        parts = _URL.fullmatch(self.table)
        if not parts:
            reason = "should read odps://project/tables/name, with /key=value for a partition."
            raise ConfigError(reason, key="table")
        try:
            partition = parse_partition(parts[4]) if parts[4] else {}
        except ValueError as invalid:
            raise ConfigError(str(invalid), key="table") from None
        return Address(parts[1], parts[2], parts[3], partition)
