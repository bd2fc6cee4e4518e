"""The REST API: the checks around each handler, and how failures are reported."""

import logging

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler, Middleware

from tekhen.config.access import ANONYMOUS
from tekhen.gateway import routes, ui
from tekhen.gateway.http import bearer, declared_inputs, hidden_callbacks, other_sites, rights
from tekhen.gateway.http.context import GATEWAY, Gateway
from tekhen.gateway.http.replies import Refused, break_if_begun, message_reply, prefers_text
from tekhen.gateway.rest import about, absent, deployments, info, reads, tasks, writes
from tekhen.gateway.rest.following import FOLLOWERS, Followers
from tekhen.gateway.tasks.claims import CLAIMS, Claims
from tekhen.gateway.ui.health import LAST_CHECK, LastCheck
from tekhen.protocol.errors import StorageError, Unavailable
from tekhen.protocol.intake import BadInput, TooLarge
from tekhen.registry.control_state import DeploymentDeleted
from tekhen.sandbox.server.supervisor import SandboxUnavailable

__all__ = ["Gateway", "create_app"]

logger = logging.getLogger(__name__)

_ALWAYS_JSON = (reads.result, writes.answer_stub, tasks.claim, tasks.heartbeat, tasks.complete)
_TEXT_FIRST = (about.fresh_execution_id, about.deployment_id)
# A worker may be the one that mails a callback URL, and a file must keep its digest.
_UNCHANGED = (tasks.claim, deployments.file)

_PROBES = ("/healthz", "/readyz")
_NODE_PREFIX = "/internal/"  # these routes authenticate their callers themselves


def create_app(gateway: Gateway, *, only_probes: bool = False) -> web.Application:
    """A node without the gateway role has `only_probes`, except for code that it gave an internal secret."""
    app = web.Application(
        middlewares=[_guard(gateway)], client_max_size=gateway.max_body_bytes, handler_args={"logger": logger}
    )
    app[GATEWAY] = gateway
    app[info.NODE_RUN] = info.NodeRun()
    app[LAST_CHECK] = LastCheck()
    app[FOLLOWERS] = Followers()
    app.on_shutdown.append(app[FOLLOWERS].end_all)
    app[CLAIMS] = Claims(gateway.owners)
    app.on_shutdown.append(app[CLAIMS].end_all)
    app.on_cleanup.append(app[CLAIMS].close)
    for method, path, handler, needed in routes.ROUTES:
        if needed.is_open or not only_probes:
            app.router.add_route(method, path, handler)
        else:  # A reload may add an internal secret.
            app.router.add_route(method, path, _for_own_code(handler))
    if not only_probes:
        app.add_routes(web.route(method, path, handler) for method, path, handler, _ in ui.ROUTES)
    return app


def _guard(gateway: Gateway) -> Middleware:
    """The one wrapper around every handler, however it was added, and around the router's 404 and 405."""
    declared, inputs = routes.declared(), declared_inputs.published() | ui.INPUTS

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            path, resource = request.rel_url.raw_path, request.match_info.route.resource
            if path in _PROBES or path.startswith(_NODE_PREFIX):
                return await handler(request)
            key = request.method, resource.canonical if resource else ""
            needed = declared.get(("GET", key[1]) if key[0] == "HEAD" else key)
            if gateway.tokens is None:
                other_sites.check_host(request)
            if needed is not None and needed.is_open:  # Any site may link to the UI.
                return await handler(request)
            if gateway.tokens is None:
                other_sites.check_origin(request)
                caller = ANONYMOUS
            else:
                caller = bearer.authenticate(request, gateway)
            if needed is None:
                if resource is not None:
                    raise Refused(403, "this route declares no scope, so nobody may call it")
            elif caller.prefix is not None or caller.scopes.isdisjoint(needed.scopes):
                await rights.check(request, caller, needed)
            if known := inputs.get(key):
                await declared_inputs.check(request, known)
            if hidden_callbacks.shows_all_to(caller) or request.match_info.handler in _UNCHANGED:
                return await handler(request)
            return await _without_callbacks(request, handler)
        except Exception as error:
            return _explained(request, error)

    return guard


async def _without_callbacks(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        reply = await handler(request)
    except Refused as refusal:  # It may quote a value.
        reply = _explained(request, refusal)
    await hidden_callbacks.hide_in_reply(request, reply)
    return reply


def _for_own_code(handler: Handler) -> Handler:
    async def answer(request: web.Request) -> web.StreamResponse:
        if not bearer.has_internal_token(request):
            raise web.HTTPNotFound
        return await handler(request)

    return answer


def _explained(request: web.Request, error: Exception) -> web.Response:
    match error:
        case bearer.Unauthenticated():
            break_if_begun(request)
            return bearer.challenge(error)
        case Refused():
            return _failure(request, error.status, str(error))
        case BadInput():
            return _failure(request, 413 if isinstance(error, TooLarge) else 400, str(error))
        case web.HTTPError():
            response = _failure(request, error.status, absent.explanation(request) or error.reason.lower())
            if "Allow" in error.headers:
                response.headers["Allow"] = error.headers["Allow"]
            return response
        case DeploymentDeleted():
            return _failure(request, 410, str(error))
        case SandboxUnavailable():
            return _failure(request, 503, str(error))
        case Unavailable() | StorageError():
            return _failure(request, 503, f"storage is unavailable: {error}".removesuffix(": "))
    caller_left = request.transport is None or request.transport.is_closing()
    if not (caller_left and isinstance(error, ConnectionError)):
        logger.error("%s %s failed", request.method, request.rel_url.raw_path, exc_info=error)
    return _failure(request, 500, "internal error; the server's log has the cause")


def _failure(request: web.Request, status: int, message: str) -> web.Response:
    break_if_begun(request)
    endpoint = request.match_info.handler
    as_text = endpoint not in _ALWAYS_JSON and prefers_text(request, by_default=endpoint in _TEXT_FIRST)
    response = message_reply(message, status, as_text=as_text)
    if status == 503:
        response.headers["Retry-After"] = "1"
    return response


def _quotes_no_request(record: logging.LogRecord) -> bool:
    """aiohttp reports malformed HTTP with the offending line, which may hold a token."""
    return not (
        record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | web.RequestPayloadError)
    )


logger.addFilter(_quotes_no_request)
