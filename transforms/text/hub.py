"""Files of a model on the Hugging Face Hub."""

from __future__ import annotations

import re

HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")


class HubError(Exception):
    """The Hub gave neither the file nor word that there is none."""


def hub_file(model: str, file: str, revision: str) -> str | None:
    """The path of its copy in the cache, or None if the model has no such file."""
    import huggingface_hub

    try:
        return str(huggingface_hub.hf_hub_download(model, file, revision=revision))
    except Exception as failure:
        kind = type(failure).__name__
        if kind in ("EntryNotFoundError", "RemoteEntryNotFoundError"):
            return None
        if kind == "LocalEntryNotFoundError":
            # A mirror answers with a bare 404. Offline, the cache knows what was missing.
            status = getattr(getattr(failure.__cause__, "response", None), "status_code", None)
            if status == 404 or huggingface_hub.try_to_load_from_cache(
                model, file, revision=revision
            ):
                return None
        raise HubError(kind) from failure
