"""Protocol buffer classes made from tables, so that no generated code ties us to one version of `protobuf`."""

from collections.abc import Mapping
from typing import Any

from tensorzip.errors import TensorzipError

MISSING_EXTRA = "Paddle and Caffe files need protobuf: pip install protobuf"


def build(package: str, messages: Mapping[str, Mapping[int, str]]) -> dict[str, Any]:
    """A proto2 class for each message. A field is given by its number, as "[label] type name [= default]"."""
    try:
        from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
    except ImportError as error:
        raise TensorzipError(MISSING_EXTRA) from error

    file = descriptor_pb2.FileDescriptorProto(name=f"{package}.proto", package=package)
    for message, fields in messages.items():
        add_field = file.message_type.add(name=message).field.add
        for number, text in fields.items():
            declaration, _, default = text.partition(" = ")
            label, kind, name = ["optional", *declaration.split()][-3:]
            field = add_field(name=name, number=number, label=f"LABEL_{label.upper()}", default_value=default or None)
            if kind in messages:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{package}.{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()  # our own, as the real frameworks may have filled the default one
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{package}.{name}")) for name in messages}


def parse(kind: Any, data: bytes) -> Any:
    """The message, or None if the data is not a whole one."""
    from google.protobuf.message import DecodeError

    try:
        message = kind.FromString(data)
    except (DecodeError, UnicodeDecodeError):
        return None
    return message if message.IsInitialized() else None
