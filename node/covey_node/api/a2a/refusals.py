"""Covey's refusals as A2A's errors. Those for which A2A has none keep their own HTTP and gRPC status."""

from collections.abc import Mapping
from http import HTTPStatus

from a2a.utils import errors
from starlette.responses import JSONResponse

from covey.errors import AmbiguousId, CoveyError, NotFound

# An error has to fit in a gRPC trailer, twice.
_ERROR_BYTES = 700
# JSON-RPC leaves this one to the server, and A2A does not use it.
_NOT_ALLOWED = -32000
_JSON_TYPES = ("application/json", "application/a2a+json")
# What `curl -d` and many small clients send when they are told nothing.
_UNDECLARED_TYPES = ("", "application/x-www-form-urlencoded")


class Refused(errors.A2AError):
    """A want of permission, or a fault that may pass."""

    def __init__(self, cause: CoveyError) -> None:
        super().__init__(_text(cause), {"code": cause.code})
        self.cause = cause

    def response(self, call: Mapping[str, object]) -> JSONResponse:
        cause = self.cause
        not_allowed = cause.http_status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
        about = _about(cause.grpc_status, "covey") if not_allowed else _about("INTERNAL_ERROR")
        details = [about | {"metadata": self.data}]
        if "request_id" in call:
            code = _NOT_ALLOWED if not_allowed else errors.JSON_RPC_ERROR_CODE_MAP[errors.InternalError]
            body = _jsonrpc(call["request_id"], code, self.message, details)
        else:
            body = _rest(cause.http_status, cause.grpc_status, self.message, details)
        after_s = cause.details.get("retry_after_s")
        return JSONResponse(body, cause.http_status, {"Retry-After": after_s} if after_s else None)


def translated(error: CoveyError) -> errors.A2AError:
    if isinstance(error, NotFound | AmbiguousId):
        return errors.TaskNotFoundError(_text(error), {"code": error.code})
    own = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.TOO_MANY_REQUESTS)
    if error.http_status in own or error.http_status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        return Refused(error)
    return errors.InvalidParamsError(_text(error), {"code": error.code})


def wrong_content_type(declared: str, *, jsonrpc: bool) -> JSONResponse | None:
    if declared.partition(";")[0].strip().lower() in (*_JSON_TYPES, *_UNDECLARED_TYPES):
        return None
    text = f"the request's Content-Type is {declared[:80]!r}; send {' or '.join(_JSON_TYPES)}"
    kind = errors.ContentTypeNotSupportedError
    status, name, reason = errors.A2A_ERROR_MAPPING[kind]
    if jsonrpc:
        body = _jsonrpc(None, errors.JSON_RPC_ERROR_CODE_MAP[kind], text, [_about(reason)])
        return JSONResponse(body, HTTPStatus.UNSUPPORTED_MEDIA_TYPE)
    return JSONResponse(_rest(status, name, text, [_about(reason)]), status)


def _text(error: CoveyError) -> str:
    return error.in_full().encode()[:_ERROR_BYTES].decode(errors="ignore")


def _about(reason: str, domain: str = "a2a-protocol.org") -> dict[str, object]:
    return {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": reason, "domain": domain}


def _jsonrpc(request_id: object, code: int, message: str, details: object) -> dict[str, object]:
    return {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": message, "data": details}}


def _rest(status: int, name: str, message: str, details: object) -> dict[str, object]:
    return {"error": {"code": status, "status": name, "message": message, "details": details}}
