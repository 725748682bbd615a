"""Advice on a missing extra works for any kind of install, and never asks an index for our name."""

import importlib.metadata
import importlib.util
import re
import shlex
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from recordmill import extras
from recordmill.errors import ConfigError
from recordmill.options import require_extra
from tests.docs.pages import PAGES, ROOT

EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]


def advised(extra):
    with pytest.raises(ConfigError, match=f"the '{extra}' extra") as refusal:
        require_extra(extra, "no_such_module")
    match shlex.split(str(refusal.value).partition("Run: ")[2]):
        case [python, "-m", "pip", "install", *libraries]:
            assert python == sys.executable and importlib.util.find_spec("pip")
        case ["uv", "pip", "install", *libraries, "--python", python]:
            assert python == sys.executable and not importlib.util.find_spec("pip")
        case other:
            pytest.fail(f"this installs nothing: {other}")
    return libraries


@pytest.mark.parametrize("extra", EXTRAS)
def test_the_advice_names_the_libraries_of_the_extra_and_not_us(extra):
    wanted = set(map(Requirement, advised(extra)))
    assert wanted == set(map(Requirement, EXTRAS[extra]))
    assert "recordmill" not in {own.name.lower() for own in wanted}


def test_a_wheel_or_a_git_url_is_advised_from_its_metadata(monkeypatch, tmp_path):
    monkeypatch.setattr(extras, "__file__", str(tmp_path / "recordmill" / "extras.py"))
    assert set(map(Requirement, advised("text"))) == set(map(Requirement, EXTRAS["text"]))
    # As setuptools spells a requirement that has a marker of its own.
    lines = ['a>=1; python_version < "3.14" and extra == "text"', 'b; extra == "fasttext"', "c"]
    monkeypatch.setattr(importlib.metadata, "requires", lambda _: lines)
    assert advised("text") == ['a>=1; python_version < "3.14"']


def test_an_environment_without_pip_is_advised_to_use_uv(monkeypatch):
    monkeypatch.setitem(sys.modules, "pip", None)
    assert extras.install_command("image").startswith("uv pip install ")
    assert advised("image") == EXTRAS["image"]


def test_no_page_or_config_installs_us_by_name():
    by_name = re.compile(r"""pip3? install (-\S+ )*["']?recordmill(?![-\w]|(\[[^]]*\])? @ )""")
    assert by_name.search('pip install "recordmill[text]"')
    files = [*PAGES, *ROOT.glob("configs/*.yaml"), *ROOT.glob("examples/*.*")]
    assert [file.name for file in files if by_name.search(file.read_text("utf-8"))] == []
