"""The steps by their `type` in a config. `__init__.pyi` lists them."""

from pydantic.alias_generators import to_snake

from recordmill.lazy import stub_exports

# The others, such as `Read`, exist only in a Beam pipeline.
STEPS = {
    to_snake(name): reference
    for name, reference in stub_exports(__file__).items()
    if reference.startswith(f"{__package__}.")
}
