"""The unary client methods, read from the wire contract so that no door lists them again."""

import importlib
import pkgutil
from dataclasses import dataclass

from google.protobuf.descriptor_pb2 import MethodOptions
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from covey import v1

_FILES = [importlib.import_module(f"covey.v1.{module.name}") for module in pkgutil.iter_modules(v1.__path__)]
# These are for peers, or carry the others.
_NOT_FOR_CALLING = ("Mesh", "Batch")


@dataclass(frozen=True, slots=True)
class Method:
    name: str
    service: str
    request: type[Message]
    response: type[Message]
    read_only: bool
    repeatable: bool


METHODS = {
    method.name: Method(
        method.name,
        service.full_name,
        GetMessageClass(method.input_type),
        GetMessageClass(method.output_type),
        read_only=method.GetOptions().idempotency_level == MethodOptions.NO_SIDE_EFFECTS,
        repeatable=method.GetOptions().idempotency_level != MethodOptions.IDEMPOTENCY_UNKNOWN,
    )
    for file in _FILES
    for service in file.DESCRIPTOR.services_by_name.values()
    if not service.name.startswith(_NOT_FOR_CALLING)
    for method in service.methods
}
