"""One exception for each code that the daemon answers with."""

__all__ = [
    "Aborted",
    "DeadlineExceeded",
    "Error",
    "FailedPrecondition",
    "Internal",
    "InvalidArgument",
    "NotFound",
    "PermissionDenied",
    "ResourceExhausted",
    "Unauthenticated",
    "Unavailable",
]


class Error(Exception):
    """`status` and `request_id`, which stands in the daemon's log, are None without a reply."""

    code = "unknown"
    status: int | None = None
    request_id: str | None = None
    retry_after: float | None = None


class InvalidArgument(Error, ValueError):
    code = "invalid_argument"


class FailedPrecondition(Error):
    code = "failed_precondition"


class NotFound(Error):
    code = "not_found"


class Aborted(Error):
    """`if_version` is not the latest version."""

    code = "aborted"


class ResourceExhausted(Error):
    """There is no room now (status 429), or the request is past a limit (413)."""

    code = "resource_exhausted"


class Unauthenticated(Error):
    code = "unauthenticated"


class PermissionDenied(Error):
    code = "permission_denied"


class Unavailable(Error):
    """The daemon cannot be reached or is shutting down, its database is away, or the connection was lost."""

    code = "unavailable"


class DeadlineExceeded(Error, TimeoutError):
    code = "deadline_exceeded"


class Internal(Error):
    code = "internal"
