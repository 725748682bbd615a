"""A database's URL, and its password apart from it."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from urllib.parse import quote, unquote

from recordmill.errors import ConfigError

_POSTGRES = re.compile(r"postgres(?:ql)?(?:\+\w+)?://(.*)", re.DOTALL)
# Up to the last @, since people paste passwords unescaped; but not in host:5432/db?user=a@b.
_LOGIN = re.compile(r"([^:/?]*):(?!\d+(?:/[^/?@]*)?\?\w+=)(.*)@([^@]*)", re.DOTALL)
_SECRET_KEY = re.compile(r"\w*(password|secret)=", re.IGNORECASE)


@dataclass(frozen=True)
class Address:
    public: str
    """The URL without its secrets."""
    secrets: tuple[str, ...] = field(default=(), repr=False)
    """Each as `key=value`, escaped for a URL."""

    @property
    def file(self) -> str | None:
        """The path of a SQLite database."""
        return self.public.removeprefix("sqlite:///") if self.public.startswith("sqlite") else None


def parse_url(url: str) -> Address:
    if url.startswith("sqlite:///"):
        path = os.path.expanduser(url.removeprefix("sqlite:///"))
        # An absolute path takes a fourth slash, which is often forgotten.
        if not os.path.exists(path) and os.path.isfile(f"/{path}"):
            path = f"/{path}"
        return Address(f"sqlite:///{os.path.abspath(path)}")
    if not (postgres := _POSTGRES.fullmatch(url.strip())):
        reason = "should be postgresql://user@host/database, sqlite:///file or env:NAME."
        raise ConfigError(reason, key="url")
    rest, secrets = postgres[1], []
    if login := _LOGIN.fullmatch(rest):
        rest = f"{login[1].replace('@', '%40')}@{login[3]}"
        secrets.append(f"password={login[2]}")
    location, _, query = rest.partition("?")
    settings = [
        setting for setting in query.split("&") if setting and not _SECRET_KEY.match(setting)
    ]
    secrets += [setting for setting in query.split("&") if _SECRET_KEY.match(setting)]
    pairs = (secret.partition("=") for secret in secrets)
    return Address(
        f"postgresql://{location}?{'&'.join(settings)}".removesuffix("?"),
        tuple(f"{key}={quote(unquote(value), safe='')}" for key, _, value in pairs),
    )
