"""What stands before Gradio's routes, for the page and the API alike.

Gradio serves any cached file to anyone who has its address, and fetches any URL that is named as a file. Here a
visitor is known by a cookie, and may fetch or name only their own files.
"""

import json
import secrets
from collections.abc import Iterator
from typing import Any

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from faceshell.ui.store import Store
from faceshell.worker.limits import Limits

COOKIE = "faceshell_visitor"
ROUTES = ("app_id", "call/", "cancel", "heartbeat/", "info", "openapi.json", "queue/", "reset", "startup-events")
MOST_JSON = 2**20  # bytes; also what a form may add to an upload
ONLY_THIS_SERVER = "default-src 'self' 'unsafe-inline' 'unsafe-eval' blob: data:"
NOT_YOURS = "That file is not yours, or has been cleared from the server; upload it again."


class Guard:
    def __init__(self, app: ASGIApp, store: Store, limits: Limits):
        self.app, self.store, self.limits = app, store, limits

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        _, in_api, route = scope["path"].partition("/gradio_api/")
        request = Request(scope, receive)
        try:
            if not in_api:
                send = _with_headers(request, send)
            elif route.startswith("file="):
                self._check_files(request, [route.removeprefix("file=")])
            elif route == "upload":
                receive, send = self._upload(request, send)
            elif route != "upload_progress" and not route.startswith(ROUTES):
                raise HTTPException(404)
            elif request.method == "POST":
                receive = await self._checked_body(request)
        except HTTPException as error:
            refusal = dict.fromkeys(("error", "detail"), error.detail)  # the page reads one, and clients the other
            return await JSONResponse(refusal, error.status_code)(scope, receive, send)
        await self.app(scope, receive, send)

    def _check_files(self, request: Request, paths: list[object]) -> None:
        if not all(self.store.permits(path, request.cookies.get(COOKIE)) for path in paths):
            raise HTTPException(403, NOT_YOURS)

    def _upload(self, request: Request, send: Send) -> tuple[Receive, Send]:
        if self.store.size() > self.limits.stored_bytes:
            raise HTTPException(507, "This server's disk is full; try again in an hour.")
        status = 0

        async def granting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            if status == 200 and message.get("body"):
                for path in json.loads(message["body"]):
                    self.store.grant(path, request.cookies.get(COOKIE))
            await send(message)

        return _at_most(request, self.limits.upload_bytes + MOST_JSON), granting

    async def _checked_body(self, request: Request) -> Receive:
        body = await Request(request.scope, _at_most(request, MOST_JSON)).body()
        try:
            self._check_files(request, list(_paths(json.loads(body or "null"))))
        except (ValueError, RecursionError) as error:
            raise HTTPException(400, "The request is not JSON.") from error
        unread = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await request.receive()

        return replay


def _paths(value: Any) -> Iterator[object]:
    if isinstance(value, dict):
        yield from [value["path"]] if "path" in value else []
        value = list(value.values())
    for each in value if isinstance(value, list) else ():
        yield from _paths(each)


def _at_most(request: Request, most: int) -> Receive:
    too_large, count = HTTPException(413, f"That is over this server's limit of {most // 10**6} MB."), 0
    if int(request.headers.get("content-length", 0)) > most:
        raise too_large

    async def receive() -> Message:
        nonlocal count
        message = await request.receive()
        if (count := count + len(message.get("body", b""))) > most:
            raise too_large
        return message

    return receive


def _with_headers(request: Request, send: Send) -> Send:
    """A browser gets its cookie with the page, and `gradio_client` with the config.

    In another site's frame, as on the Hub, browsers keep only a partitioned cookie.
    """
    framed = request.headers.get("sec-fetch-dest") == "iframe" and request.headers.get("sec-fetch-site") == "cross-site"
    reach = "Secure; SameSite=None; Partitioned" if framed else "SameSite=Lax"

    async def sending(message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = MutableHeaders(scope=message)
            page = headers.get("content-type", "").startswith("text/html")
            if page:
                headers["content-security-policy"] = ONLY_THIS_SERVER
            if COOKIE not in request.cookies and (page or request.url.path.endswith("/config")):
                headers.append("set-cookie", f"{COOKIE}={secrets.token_hex(16)}; Path=/; HttpOnly; {reach}")
        await send(message)

    return sending
