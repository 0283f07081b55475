"""The least that a webhook on aiohttp can do: read the review's uid, and allow it."""

import socket

import orjson
from aiohttp import web

from muster_agent.webhook.tls.key_pair import KeyPair
from muster_common.tls_buffers import share_tls_buffers


async def _allow(request: web.Request) -> web.Response:
    response = {"uid": orjson.loads(await request.read())["request"]["uid"], "allowed": True}
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
    return web.Response(body=orjson.dumps(review), content_type="application/json")


def serve(listener: socket.socket, material: KeyPair) -> None:
    share_tls_buffers()  # As the webhook does.
    app = web.Application()
    app.router.add_post("/{path:.*}", _allow)
    tls = material.context_for(listener.getsockname()[0])
    web.run_app(app, sock=listener, ssl_context=tls, access_log=None, print=None)
