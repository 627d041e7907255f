"""Checks the form of a request without visiting what Covey never reads. The SDK takes 50 µs for each value."""

from a2a.types import a2a_pb2 as a2a
from a2a.utils.errors import InvalidParamsError
from a2a.utils.proto_utils import validate_proto_required_fields
from google.protobuf.message import Message

# As many as a JSON body may hold values, so only gRPC can bring more.
MAX_LISTED = 20_000


def require_well_formed(request: Message) -> None:
    """Neither metadata nor a part has a required field."""
    (outline := type(request)()).CopyFrom(request)
    if "metadata" in outline.DESCRIPTOR.fields_by_name:
        outline.ClearField("metadata")
    if isinstance(outline, a2a.SendMessageRequest):
        parts = outline.message.parts
        if max(len(parts), len(outline.configuration.accepted_output_modes)) > MAX_LISTED:
            raise InvalidParamsError(f"a request may have at most {MAX_LISTED:,} parts, and as many output modes")
        if outline.HasField("message"):
            outline.message.ClearField("metadata")
        if parts:
            del parts[1:]
            parts[0].Clear()
    validate_proto_required_fields(outline)
