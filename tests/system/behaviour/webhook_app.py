"""The deployment that the webhook tests share."""

import gzip

from tests.harness.app import App

APP = App()


def hook(name, source, *routes, **keys):
    location = APP.file(f"{name}.js", source)
    APP.table(
        "webhook_endpoint_js", name=name, location=location, routes=list(routes or [f"/{name}"]), **keys
    )


ADD = APP.activity(
    "t:hooks/math.add", "export default (a, b) => a + b", {"a": "u32", "b": "u32"}, "result<u32>"
)
KEEP = APP.activity("t:hooks/math.keep", "export default (text) => text", {"text": "string"})
REFUSE = APP.workflow("t:hooks/flow.refuse", 'export default () => { throw "no"; }')
GATE = APP.stub("t:hooks/flow.gate")
HELD = APP.workflow(
    "t:hooks/flow.held-cancellable", 'export default () => obelisk.call("t:hooks/flow.gate", [])'
)

for name, route in {
    "literal": "/r/a/b",
    "captured": "/r/a/:item-id",
    "below": "/r/a/*",
    "posted": {"route": "/r/*", "methods": ["POST"]},
}.items():
    hook(name, f'export default () => Response.json(["{name}", process.env["item-id"] ?? null])', route)
hook("inside", 'export default () => new Response("inside")', "", http_server="office")

hook(
    "echo",
    """
    export default async (request) => new Response(await request.bytes(), {
      status: 201,
      statusText: "Echoed",
      headers: [
        ["set-cookie", "a=1"], ["set-cookie", "b=2; Expires=Wed, 21 Oct 2099 07:28:00 GMT"],
        ["x-url", request.url], ["x-method", request.method], ["x-name", request.headers.get("x-name") ?? ""],
        ["content-length", "1"], ["transfer-encoding", "gzip"],
        ["connection", "x-private"], ["x-private", "1"],
      ],
    });
    """,
)

# The body of a request to /run is the handler's code. It answers with that code's value or error.
hook(
    "run",
    """
    import * as base from "obelisk:webhook@1.0.0";
    import * as dynamic from "obelisk:webhook-dynamic@1.0.0";
    import * as math from "t:hooks/math";
    import * as later from "t:hooks-obelisk-schedule/math";
    import * as flow from "t:hooks/flow";

    export default async function handle(request) {
      const names = { ...base, ...dynamic, ...math, ...later, ...flow };
      const code = new (async () => {}).constructor(...Object.keys(names), await request.text());
      const init = { headers: { "x-id": base.executionIdCurrent() } };
      try {
        const value = await code(...Object.values(names));
        return value instanceof Response ? value : Response.json({ ok: value ?? null }, init);
      } catch (e) {
        return Response.json({ name: e.name, message: e.message, ...e }, init);
      }
    }
    """,
    allowed_host=[{"pattern": "${HOOKS_URL}", "methods": "*"}],
)

hook(
    "zipped",
    f"const body = new Uint8Array({list(gzip.compress(b'far'))});"
    'export default () => new Response(body, { headers: { "content-encoding": "gzip" } })',
)
hook("throws", 'export default function brittle() { throw new Error("inner detail"); }')
hook("rejects", 'export default async () => { console.log("before"); throw new Error("inner detail"); }')
hook("nothing", 'export default () => "inner detail"')
hook("unloadable", 'throw new Error("inner detail"); export default () => new Response()')
hook("greedy", "export default () => { const all = []; for (;;) all.push(new Array(1e6).fill(1)); }")
hook(
    "waits",
    'export default () => { console.log("waiting"); return new Response(obelisk.get(process.env.id)); }',
    "/waits/:id",
)
hook(
    "calls",
    'import { heldCancellable as held } from "t:hooks/flow"; export default () => new Response(held())',
)

APP.stub("t:hooks/rpc.reply")
APP.stub("t:hooks/rpc.request", {"reply": "string"})
SERVE = APP.workflow(
    "t:hooks/rpc.serve-cancellable",
    """
    import { replySubmit, requestSubmit } from "t:hooks-obelisk-ext/rpc";
    import { replyStub } from "t:hooks-obelisk-stub/rpc";

    export default function serve() {
      const reply = replySubmit(obelisk.createJoinSet({ name: "reply" }));
      const race = obelisk.createJoinSet({ name: "request" });
      requestSubmit(race, reply);
      race.submitDelay({ hours: 1 });
      const question = race.joinNext();
      replyStub(reply, { ok: `${question} ${obelisk.call("t:hooks/flow.gate", [])}` });
      return "served";
    }
    """,
)
hook(
    "rpc",
    """
    export default async function handle(request) {
      const api = `${process.env.API_URL}/v1/executions`;
      const headers = {
        accept: "application/json",
        "content-type": "application/json",
        authorization: `Bearer ${process.env.OBELISK__API__TOKEN}`,
      };
      const page = await fetch(`${api}/${process.env.id}/events?length=100`, { headers });
      const { events } = await page.json();
      const asked = events
        .map(({ event }) => event.history_event?.event.request)
        .findLast((step) => step?.target_ffqn === "t:hooks/rpc.request");
      const body = JSON.stringify({ ok: await request.text() });
      const sent = await fetch(`${api}/${asked.child_execution_id}/stub`, { method: "PUT", headers, body });
      if (!sent.ok) return sent;
      try {
        return new Response(obelisk.get(asked.params[0]));
      } catch (e) {
        return new Response(e.failureKind, { status: 410 });
      }
    }
    """,
    "/rpc/:id",
    env_vars=["API_URL"],
    allowed_host=[
        {
            "pattern": "${API_URL}",
            "methods": ["GET", "PUT"],
            "secrets": {"env_vars": ["OBELISK__API__TOKEN"], "replace_in": ["headers"]},
        }
    ],
)
hook(
    "leaky",
    """
    import { keep } from "t:hooks/math";
    import { keepSchedule } from "t:hooks-obelisk-schedule/math";

    export default async function handle(request) {
      const text = await request.text();
      console.log("got", text);
      keep(`call ${text}`);
      keepSchedule({ seconds: 0 }, `schedule ${text}`);
      throw new Error(`leaky ${text}`);
    }
    """,
    allowed_host=[
        {
            "pattern": "${HOOKS_URL}",
            "methods": "*",
            "secrets": {"env_vars": ["BANK_KEY"], "replace_in": ["headers"]},
        }
    ],
)
