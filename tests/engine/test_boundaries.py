"""What the engine may know of others."""

import ast

from tests.support.cluster import ROOT

# Of Python's own library, which has no public name for them.
STANDARD = {"_replace", "_asdict", "_exit", "_Pickler", "_lru_cache_wrapper"}
NAMESPACE_PATH = "spec.submodule_search_locations._path"


def foreign_private_members(source):
    return [
        ast.unparse(node)
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Attribute)
        and node.attr.startswith("_")
        and not node.attr.endswith("__")
        and node.attr not in STANDARD
        and ast.unparse(node) != NAMESPACE_PATH
        and ast.unparse(node.value) not in ("self", "cls", "super()")
    ]


def test_it_touches_no_other_objects_private_member():
    assert foreign_private_members("self._a + step._b + self.sink._c") == [
        "self.sink._c",
        "step._b",
    ]
    files = sorted((ROOT / "engine").rglob("*.py"))
    touched = {str(file): foreign_private_members(file.read_text("utf-8")) for file in files}
    assert files and not {file: members for file, members in touched.items() if members}
