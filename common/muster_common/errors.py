"""The errors that Muster expects, and shows without a traceback. Those of an API server keep its reason."""

from muster_common.objects import Object


class MusterError(Exception):
    """An expected error. Its text is one line that names the cause and, where there is one, the fix."""


class KubeError(MusterError):
    """A request to an API server failed. Only NotFound and UnknownKind mean that something does not exist."""


class Unreachable(KubeError):
    """No answer arrived, so a write may or may not have happened."""


class UnknownKind(KubeError):
    """The server answered, and does not serve this kind."""

    def __init__(self, api_version: str, kind: str) -> None:
        super().__init__(f"the cluster does not serve the kind {kind} in {api_version}; install its CRD")
        self.api_version = api_version
        self.kind = kind


class ApiError(KubeError):
    """The API server refused a request. It has the code, reason and details of the server's Status."""

    def __init__(self, code: int, status: Object, retry_after: float = 0) -> None:
        super().__init__(status.get("message") or f"the API server answered with status {code}")
        self.code = code
        self.reason: str = status.get("reason", "")
        self.details: Object = status.get("details") or {}
        self.retry_after = retry_after


class Forbidden(ApiError):
    """The request is not allowed (403)."""


class NamespaceTerminating(Forbidden):
    """Nothing can be created in the namespace, which is being deleted (403)."""


class NotFound(ApiError):
    """The object or collection does not exist (404)."""


class Conflict(ApiError):
    """The object has changed since it was read, or exists already (409)."""


class Gone(ApiError):
    """The server no longer has the history that a watch or a page asked for (410)."""


class Invalid(ApiError):
    """The object failed validation (422)."""


def api_error(code: int, status: Object, retry_after: float = 0) -> ApiError:
    """Builds the ApiError, of the matching subclass, for a status code."""
    match status:
        case {"details": {"causes": [*_, {"reason": "NamespaceTerminating"}]}}:
            return NamespaceTerminating(code, status, retry_after)
    kinds = {403: Forbidden, 404: NotFound, 409: Conflict, 410: Gone, 422: Invalid}
    return kinds.get(code, ApiError)(code, status, retry_after)
