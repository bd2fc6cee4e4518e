"""The web UI. `/ui/api` serves only its pages and may change with any release."""

from aiohttp import web

from tekhen.gateway.ui import files, views

# They hold no data. The token travels in a header and never in a cookie, so no other site can use it.
OPEN_HANDLERS = (files.index, files.asset)

ROUTES = [
    web.get("/ui", files.index),
    web.get("/ui/", files.index),
    web.get("/ui/assets/{name}", files.asset),
    web.get("/ui/api/counts", views.counts),
    web.get("/ui/api/functions", views.functions),
    web.get("/ui/api/stubs", views.pending_stubs),
    web.get("/ui/api/timeline", views.timeline),
    web.get("/ui/api/source", views.source_of_step),
]
