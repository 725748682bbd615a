"""The public names, signatures, flags and config keys of the installed recordmill, as JSON."""

import dataclasses
import importlib
import inspect
import json

import pydantic
import typer.main

from recordmill.cli.commands import app
from tests.support.workbench import command

PACKAGES = ["", ".io_connectors", ".transforms", ".loaders.easytransfer", ".loaders.events"]
# Named by the manual, or returned by what it names.
OTHERS = {
    "recordmill.loaders.pytorch": ["TorchDataset"],
    "recordmill.loaders.tensorflow": ["feature_spec"],
    "recordmill.loaders.dataset": ["Dataset", "Batches"],
    "recordmill.loaders.arrays": ["Ragged"],
}
PROTOCOLS = {"__len__", "__getitem__", "__iter__", "__next__", "__enter__", "__exit__"}
OUTSIDE_BASES = {"PTransform", "Exception", "IndexError", "IterableDataset", "Enum"}


def parameters(function):
    """Each one as its name, how it is passed, and its default."""
    found = []
    for one in inspect.signature(function).parameters.values():
        plain = isinstance(one.default, bool | int | float | str | tuple | None)
        default = "required" if one.default is one.empty else repr(one.default) if plain else "set"
        if one.name != "self":
            found.append(f"{one.name} {one.kind.name.lower()} {default}")
    return found


def keywords(kind):
    fields = kind.__pydantic_fields__.items()
    return [
        f"{field.alias or name} keyword_only "
        + (
            "required"
            if field.is_required()
            else repr(field.get_default(call_default_factory=True))
        )
        for name, field in fields
    ]


def members(kind):
    """Methods and properties of ours. Connectors promise those of their contract."""
    own = [base for base in kind.__mro__ if base.__module__.startswith("recordmill")]
    if issubclass(kind, pydantic.BaseModel):
        own = [base for base in own if base.__name__ in ("Source", "Sink")]
    fields = {f.name for f in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else ()
    names = {name for base in own for name in vars(base) if name[0] != "_" or name in PROTOCOLS}
    return {
        name: parameters(member) if inspect.isroutine(member := getattr(kind, name)) else None
        for name in sorted(names - {"model_config", "model_post_init", *fields})
    }


def described(thing):
    if not inspect.isclass(thing):
        return {"parameters": parameters(thing)} if callable(thing) else {}
    takes_options = hasattr(thing, "__pydantic_fields__")
    own_start = inspect.isfunction(thing.__init__)
    return {
        "parameters": keywords(thing)
        if takes_options
        else parameters(thing.__init__)
        if own_start
        else [],
        "members": members(thing),
        "bases": [base.__name__ for base in thing.__mro__[1:] if _is_promised(base)],
    }


def _is_promised(base):
    import recordmill

    return base.__name__ in OUTSIDE_BASES or base.__name__ in recordmill.__all__


def names(wanted=lambda path: True):
    modules = {f"recordmill{package}": None for package in PACKAGES} | OTHERS
    return {
        f"{path}:{name}": described(getattr(module, name))
        for path, listed in modules.items()
        if wanted(path)
        for module in [importlib.import_module(path)]
        for name in listed or module.__all__
    }


def flags():
    commands = typer.main.get_command(app).commands.items()
    return {name: [flag for one in own.params for flag in one.opts] for name, own in commands}


def config_keys():
    schema = json.loads(command("schema").stdout)
    definitions = {"": schema} | schema["$defs"]
    return {
        name: {"keys": list(own["properties"]), "required": own.get("required", [])}
        for name, own in definitions.items()
    }
