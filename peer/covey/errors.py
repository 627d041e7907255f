"""One exception class for each refusal code, with its wire statuses and its usual remedy."""

from typing import ClassVar

from covey.v1.batch_pb2 import Refusal

_BY_CODE: dict[str, type["CoveyError"]] = {}


class CoveyError(Exception):
    """A refusal. `details` holds facts for programs, such as the `owner` of a claimed item."""

    code: str = "internal"
    remedy: str = "See the node's log."
    grpc_status: ClassVar[str] = "INTERNAL"
    http_status: ClassVar[int] = 500

    def __init_subclass__(cls) -> None:
        # A caller's own subclass inherits a code, and must not take its place.
        _BY_CODE.setdefault(cls.code, cls)

    def __init__(self, message: str, remedy: str = "", **details: object) -> None:
        super().__init__(message)
        self.message = message
        self.remedy = remedy or self.remedy
        self.details = {key: str(value) for key, value in details.items()}

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"

    def in_full(self) -> str:
        """The code, the message and the remedy, as one text that an agent can act on."""
        return f"{self.code}: {self.to_refusal().message}\n{self.remedy}"

    def to_refusal(self) -> Refusal:
        # A message may quote what the caller sent, and a refusal has to fit in a gRPC trailer.
        message = self.message.encode(errors="replace")[:2000].decode(errors="ignore")
        return Refusal(code=self.code, message=message, remedy=self.remedy, details=self.details)

    @staticmethod
    def from_refusal(refusal: Refusal) -> "CoveyError":
        """A code from a newer node becomes a plain `CoveyError` that keeps the code."""
        error = _BY_CODE.get(refusal.code, CoveyError)(refusal.message, refusal.remedy)
        error.code = refusal.code
        error.details = dict(refusal.details)
        return error


_BY_CODE[CoveyError.code] = CoveyError


# The request is wrong: repeating it cannot help.


class InvalidArgument(CoveyError):
    code, grpc_status, http_status = "invalid_argument", "INVALID_ARGUMENT", 400
    remedy = "Correct the request and send it again."


class InvalidSettings(CoveyError):
    code, grpc_status, http_status = "invalid_settings", "INVALID_ARGUMENT", 400
    remedy = "Correct the setting; docs/settings.md lists them all."


class LimitExceeded(CoveyError):
    code, grpc_status, http_status = "limit_exceeded", "OUT_OF_RANGE", 413
    remedy = "Stay within the limit; docs/limits.md lists them all."


class NotFound(CoveyError):
    code, grpc_status, http_status = "not_found", "NOT_FOUND", 404
    remedy = "Check the id, and that you are the user it belongs to."


class AmbiguousId(CoveyError):
    code, grpc_status, http_status = "ambiguous_id", "INVALID_ARGUMENT", 400
    remedy = "Give more of the id."


class UnknownWorker(CoveyError):
    code, grpc_status, http_status = "unknown_worker", "NOT_FOUND", 404
    remedy = "`covey worker list` shows them, `covey worker add` adds one, and `covey config reload` reads covey.toml."


class DependencyCycle(CoveyError):
    code, grpc_status, http_status = "dependency_cycle", "INVALID_ARGUMENT", 400
    remedy = "Remove one of the dependencies."


class EvidenceRefused(CoveyError):
    """`details["required"]` says what proof would close the watcher."""

    code, grpc_status, http_status = "evidence_refused", "INVALID_ARGUMENT", 422
    remedy = "Send the proof that the task's rule asks for."


class MethodNotAllowed(CoveyError):
    """Only over HTTP."""

    code, grpc_status, http_status = "method_not_allowed", "UNIMPLEMENTED", 405
    remedy = "GET /v1/openapi.json describes the routes."


# The caller is not allowed.


class Unauthenticated(CoveyError):
    code, grpc_status, http_status = "unauthenticated", "UNAUTHENTICATED", 401
    remedy = "Use a current credential; an admin makes one with `covey user token NAME`."


class PermissionDenied(CoveyError):
    code, grpc_status, http_status = "permission_denied", "PERMISSION_DENIED", 403
    remedy = "Ask the node's owner."


class InvalidInvite(CoveyError):
    code, grpc_status, http_status = "invalid_invite", "PERMISSION_DENIED", 403
    remedy = "Make a new one with `covey peer invite` on the founding node."


# The request clashes with what is stored.


class TaskIdConflict(CoveyError):
    code, grpc_status, http_status = "task_id_conflict", "ALREADY_EXISTS", 409
    remedy = "Send exactly the same request, or use another id."


class AlreadyExists(CoveyError):
    code, grpc_status, http_status = "already_exists", "ALREADY_EXISTS", 409
    remedy = "Choose another name, or remove the old one first."


class WrongState(CoveyError):
    code, grpc_status, http_status = "wrong_state", "FAILED_PRECONDITION", 409
    remedy = "Look at how it stands now, then decide again."


class GitFailed(WrongState):
    code = "git_failed"
    remedy = "Deal with what git says, then try again."


class TaskAlreadyClaimed(CoveyError):
    code, grpc_status, http_status = "task_already_claimed", "ABORTED", 409
    remedy = "Take another item, or have the owner transfer this one."


class RevisionConflict(CoveyError):
    code, grpc_status, http_status = "revision_conflict", "ABORTED", 409
    remedy = "Read it again, and repeat the change if it still makes sense."


class NoRoute(CoveyError):
    code, grpc_status, http_status = "no_route", "FAILED_PRECONDITION", 409
    remedy = "Let one of the two nodes listen: set `listen.mesh` and `listen.advertise` on it."


# A passing condition: the same request may work later.


class Unavailable(CoveyError):
    code, grpc_status, http_status = "unavailable", "UNAVAILABLE", 503
    remedy = "Try again when the node is back; `covey peer list` shows the links."


class ShuttingDown(Unavailable):
    code = "shutting_down"
    remedy = "Send it again when the node is back."


class Draining(Unavailable):
    code = "draining"
    remedy = "Send it to another worker, or again when the node has restarted."


class QueueFull(CoveyError):
    code, grpc_status, http_status = "queue_full", "RESOURCE_EXHAUSTED", 429
    remedy = "Send it again when some of your tasks have ended."


class StorageFailed(CoveyError):
    code, grpc_status, http_status = "storage_failed", "RESOURCE_EXHAUSTED", 507
    remedy = "Nothing was stored. Make room on the node's disk, then try again."


class WaitTimeout(CoveyError):
    code, grpc_status, http_status = "wait_timeout", "DEADLINE_EXCEEDED", 408
    remedy = "The task goes on. Wait again, or cancel it."
