def swap(one: object, other: object) -> None:
    """Gives each of two capsules from `__arrow_c_stream__` the other's stream, used or not."""
