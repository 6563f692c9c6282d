"""Token authentication for every request to an ASGI application."""

import re
import secrets
from http import HTTPStatus
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_TOKEN_PARAMETER = "token"
# Removes the token from the address bar. An HTTP redirect would lose the SameSite cookie if another site had the link.
_LOGIN_PAGE = f"""<!doctype html><title>MLflow</title><script>
const url = new URL(location);
url.searchParams.delete("{_TOKEN_PARAMETER}");
location.replace(url);
</script>"""


class TokenAuthentication:
    """Forwards a request only if it has the token, or the session cookie and the server's own origin.

    The token is accepted as `Authorization: Bearer TOKEN`, and as `?token=TOKEN`, which also sets the cookie.
    """

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token
        self._session_id = secrets.token_hex(32)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = HTTPConnection(scope)
        handler: ASGIApp
        if _is_equal(request.query_params.get(_TOKEN_PARAMETER, ""), self._token):
            send = _add_cookie(send, _get_cookie_name(request), self._session_id)
            if scope.get("method") == "GET" and request.headers.get("sec-fetch-dest") == "document":
                handler = HTMLResponse(_LOGIN_PAGE, headers={"Referrer-Policy": "no-referrer"})
            else:
                handler = self._app
        elif _is_equal(_get_bearer_token(request), self._token):
            handler = self._app
        elif not _is_equal(request.cookies.get(_get_cookie_name(request), ""), self._session_id):
            handler = _build_error_response(
                HTTPStatus.UNAUTHORIZED,
                "The token is missing or invalid. Open the link that `orchestrator ui` printed, "
                "or set MLFLOW_TRACKING_TOKEN to the token in that link.",
            )
        elif not _is_same_origin(request):
            handler = _build_error_response(
                HTTPStatus.FORBIDDEN,
                "The session cookie is not accepted from another origin. Open the link that `orchestrator ui` printed.",
            )
        else:
            handler = self._app
        await handler(_remove_token_parameter(scope), receive, send)


def _is_equal(received: str, expected: str) -> bool:
    """Compare in constant time, and as bytes because `compare_digest` rejects non-ASCII strings."""
    return secrets.compare_digest(received.encode(), expected.encode())


def _get_bearer_token(request: HTTPConnection) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() in ("bearer", "token") else ""


def _get_cookie_name(request: HTTPConnection) -> str:
    """Return a name with the port that the browser sees, because all ports of a host share their cookies."""
    return "orchestrator-ui-" + re.sub(r"[^A-Za-z0-9]", "-", request.headers.get("host", ""))


def _is_same_origin(request: HTTPConnection) -> bool:
    """Return whether the request comes from this host and port. SameSite treats all ports of a host as one site."""
    if request.headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
        return False
    source_url = request.headers.get("origin", request.headers.get("referer"))
    if source_url is None:
        return True
    try:
        return urlsplit(source_url).netloc == request.headers.get("host")
    except ValueError:
        return False


def _remove_token_parameter(scope: Scope) -> Scope:
    """Return the scope without the token in its query string, which the application may log."""
    prefix = f"{_TOKEN_PARAMETER}=".encode()
    parameters = [parameter for parameter in scope["query_string"].split(b"&") if not parameter.startswith(prefix)]
    return {**scope, "query_string": b"&".join(parameters)}


def _add_cookie(send: Send, name: str, value: str) -> Send:
    async def send_with_cookie(message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = MutableHeaders(scope=message)
            headers.append("Set-Cookie", f"{name}={value}; Path=/; HttpOnly; SameSite=Strict")
            headers["Cache-Control"] = "no-store"
        await send(message)

    return send_with_cookie


def _build_error_response(status: HTTPStatus, message: str) -> Response:
    """Return an error in MLflow's format, so that its clients show `message`."""
    if status == HTTPStatus.UNAUTHORIZED:
        return JSONResponse(
            {"error_code": "UNAUTHENTICATED", "message": message}, status, {"WWW-Authenticate": "Bearer"}
        )
    return JSONResponse({"error_code": "PERMISSION_DENIED", "message": message}, status)
