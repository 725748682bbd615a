"""Programs, command lines and configs written against a release keep working."""

import json

import pytest

from tests.released import surface
from tests.released.jobs import RELEASES

pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
# No manual showed these, and the changelog names them.
REMOVED = {"recordmill:Run": {"split_range keyword_only ()"}}
# Defaults that gave wrong results. The changelog has the upgrade step.
CHANGED = {"recordmill.transforms:Tokenize": {"special_tokens_in_text keyword_only 'special'"}}


def recorded(release, name):
    return json.loads((release / f"{name}.json").read_text())


def assert_callable_as_before(old, new, where):
    def by_position(parameters):
        return [one for one in parameters if one.split()[1].startswith("positional")]

    assert set(old) - (REMOVED | CHANGED).get(where, set()) <= set(new), where
    assert by_position(new)[: len(by_position(old))] == by_position(old), where
    assert not [one for one in set(new) - set(old) if one.endswith(" required")], where


@pytest.mark.parametrize("for_pytorch", [False, pytest.param(True, marks=pytest.mark.judged)])
def test_names_and_signatures(release, for_pytorch):
    def wanted(name):
        return name.startswith("recordmill.loaders.pytorch") == for_pytorch

    now = surface.names(wanted)
    promised = {name: old for name, old in recorded(release, "names").items() if wanted(name)}
    assert promised
    for name, old in promised.items():
        new = now[name]
        # An enum's `__init__` is Python's own, and differs between its versions.
        if "Enum" not in old.get("bases", []):
            assert_callable_as_before(old.get("parameters", []), new.get("parameters", []), name)
        assert set(old.get("bases", [])) <= set(new.get("bases", [])), name
        for member, parameters in old.get("members", {}).items():
            assert_callable_as_before(
                parameters or [], new["members"][member] or [], (name, member)
            )


def test_flags(release):
    now = surface.flags()
    for command, flags in recorded(release, "flags").items():
        assert set(flags) <= set(now[command]), command


@pytest.mark.slow
def test_config_keys(release):
    now = surface.config_keys()
    for step, old in recorded(release, "config_keys").items():
        assert set(old["keys"]) <= set(now[step]["keys"]), step
        assert set(now[step]["required"]) <= set(old["required"]), step
