"""How large a request may be."""

from starlette.middleware.body_limit import MAX_BODY_SIZE_SCOPE_KEY
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LARGEST_BODY = 2**20


def naming_the_limit(app: ASGIApp) -> ASGIApp:
    """Starlette and the MCP library write their own 413, which no exception handler can change."""

    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        refused = False

        async def sending(message: Message) -> None:
            nonlocal refused
            if message["type"] == "http.response.start" and message["status"] == 413:
                refused = True
                megabytes = scope.get(MAX_BODY_SIZE_SCOPE_KEY, LARGEST_BODY) // 2**20
                reply = JSONResponse({"error": f"The request is over the limit of {megabytes:,} MB."}, 413)
                await reply(scope, receive, send)
            elif not refused:
                await send(message)

        await app(scope, receive, sending)

    return wrapped
