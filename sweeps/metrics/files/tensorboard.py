"""The scalars of a TensorBoard event file: every one of them, in bounded memory, without TensorFlow."""

from __future__ import annotations

import functools
import struct
from collections.abc import Iterator
from typing import Any

from sweeps.metrics.rows import Row
from sweeps.metrics.steps import STAMP

# The fields that scalars need: name, number, type. protobuf passes over all others, such as images.
_MESSAGES = {
    "Event": [("time", 1, "double"), ("step", 2, "int64"), ("summary", 5, "Summary")],
    "Summary": [("values", 1, "Value*")],
    "Value": [("tag", 1, "bytes"), ("simple", 2, "float"), ("tensor", 8, "Tensor")],
    "Tensor": [
        ("dtype", 1, "int32"),
        ("shape", 2, "Shape"),
        ("content", 4, "bytes"),
        ("floats", 5, "float*"),
        ("doubles", 6, "double*"),
        ("ints", 7, "int32*"),
        ("longs", 10, "int64*"),
    ],
    "Shape": [("dimensions", 2, "Dimension*")],
    "Dimension": [("size", 1, "int64")],
}
_PACKED = {1: "<f", 2: "<d", 3: "<i", 9: "<q", 19: "<e"}  # by a tensor's dtype
_HEAD = struct.Struct("<Q4x")  # a record's length, and a checksum; another follows the record
_LONGEST_RECORD = 1 << 26  # a longer one is a video or a graph


class EventFile:
    """Reads one event file. Each `rows` goes on from the last, so the file may be growing."""

    def __init__(self, path: str) -> None:
        self.path, self.offset = path, 0
        self.is_cut = False  # whether it ended in mid-record
        self.broken = 0

    def rows(self) -> Iterator[Row]:
        from google.protobuf.message import DecodeError

        parse, names = _message_types()["Event"].FromString, functools.cache(_name)
        with open(self.path, "rb") as file:
            size = file.seek(0, 2)
            file.seek(self.offset)
            while self.offset + _HEAD.size <= size:
                (length,) = _HEAD.unpack(file.read(_HEAD.size))
                if (end := self.offset + _HEAD.size + length + 4) > size:
                    break
                self.offset = end
                if length > _LONGEST_RECORD:
                    file.seek(end)
                    continue
                try:
                    event = parse(file.read(length + 4)[:-4])
                except DecodeError:
                    self.broken += 1
                    continue
                row = {"step": event.step}
                for value in event.summary.values:
                    number = value.simple if value.HasField("simple") else _scalar(value.tensor)
                    if number is not None:
                        row[names(value.tag)] = number
                # Lightning writes this one with the hyperparameters, before there is any value.
                if len(row) > 1 and row != {"step": 0, "hp_metric": -1}:
                    yield {**row, STAMP: event.time} if event.time else row
        self.is_cut = self.offset < size


def _name(tag: bytes) -> str:
    return "metrics.step" if tag == b"step" else tag.decode(errors="replace")


def _scalar(tensor: Any) -> Any:
    """Return a scalar tensor's value, or None for any other. TensorFlow 2, Keras and JAX write scalars so."""
    if tensor.dtype not in _PACKED or tensor.shape.dimensions:
        return None
    if len(tensor.content) == struct.calcsize(_PACKED[tensor.dtype]):
        return struct.unpack(_PACKED[tensor.dtype], tensor.content)[0]
    return next(iter(tensor.floats or tensor.doubles or tensor.ints or tensor.longs), None)


@functools.cache
def _message_types() -> Any:
    """Return the message classes by name.

    All are kept: older protobuf crashes once the class of an inner message has been collected.
    """
    from google.protobuf import descriptor_pb2, message_factory

    file, field = descriptor_pb2.FileDescriptorProto(name="sweeps"), descriptor_pb2.FieldDescriptorProto
    for message, fields in _MESSAGES.items():
        add = file.message_type.add(name=message).field.add
        for name, number, written in fields:
            kind = written.rstrip("*")
            add(
                name=name,
                number=number,
                label=field.LABEL_OPTIONAL if kind == written else field.LABEL_REPEATED,
                type=field.TYPE_MESSAGE if kind in _MESSAGES else getattr(field, f"TYPE_{kind.upper()}"),
                type_name=f".{kind}" if kind in _MESSAGES else None,
            )
    return message_factory.GetMessages([file])
