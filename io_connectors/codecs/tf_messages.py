"""TensorFlow's protobuf messages, read by field number so that its classes are not needed."""

from __future__ import annotations

from typing import Any

from google.protobuf import empty_pb2, unknown_fields

_NAMES = (
    "float32 float64 int32 uint8 int16 int8 string complex64 int64 bool qint8 quint8 qint32 "
    "bfloat16 qint16 quint16 uint16 complex128 float16 resource variant uint32 uint64 float8_e5m2 "
    "float8_e4m3fn float8_e4m3fnuz float8_e4m3b11fnuz float8_e5m2fnuz int4 uint4 int2 uint2 "
    "float4_e2m1fn"
)
DTYPES = dict(enumerate(_NAMES.split(), 1))


class Message:
    """A protobuf message's fields, by number."""

    def __init__(self, content: bytes) -> None:
        fields: Any = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(content))
        self._fields = [(field.field_number, field.data) for field in fields]

    def all(self, number: int) -> list[Any]:
        return [value for field, value in self._fields if field == number]

    def field(self, number: int, default: Any = 0) -> Any:
        return [default, *self.all(number)][-1]

    def children(self, number: int) -> list[Message]:
        return list(map(Message, self.all(number)))
