from typing import Any

import pyarrow as pa

def column_texts(rows: list[list[Any]], place: int, decimal: str) -> pa.Array: ...
