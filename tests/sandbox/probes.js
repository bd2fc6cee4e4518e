// Each probe turns an input into a JSON description of what the Web APIs make of it. Node runs them too.
const URL_PARTS = "href origin protocol username password host hostname port pathname search hash".split(" ");
const AsyncFunction = (async () => {})["constr" + "uctor"];

async function attempt(work) {
  try {
    return (await work()) ?? null;
  } catch (error) {
    return `throws ${error.name}`;
  }
}

async function each(items, work) {
  const results = [];
  for (const item of items) results.push(await attempt(() => work(item)));
  return results;
}

const bytes = (source) => [...new Uint8Array(source)];
const describeUrl = (url) => [...URL_PARTS.map((part) => url[part]), [...url.searchParams]];
const apply = (target, steps, describe) =>
  each(steps, ([name, ...values]) => [target[name](...values), describe()]);

async function describeForm(form) {
  const describeValue = async (value) =>
    typeof value === "string" ? value : [value.name, value.type, bytes(await value.arrayBuffer())];
  return each([...form], async ([name, value]) => [name, await describeValue(value)]);
}

async function describe(message) {
  const fields = ["method", "url", "status", "statusText", "ok", "redirect"].map((name) => message[name]);
  const before = [fields, [...message.headers], message.body === null, message.bodyUsed];
  return [before, bytes(await message.arrayBuffer()), message.bodyUsed, await attempt(() => message.text())];
}

const probes = {
  script: (body) =>
    new AsyncFunction("describe", "describeForm", "bytes", body)(describe, describeForm, bytes),
  url: ([text, base]) => describeUrl(new URL(text, base ?? undefined)),
  urlSetters([href, changes]) {
    const url = new URL(href);
    return each(changes, ([part, value]) => ((url[part] = value), describeUrl(url)));
  },
  searchParams([init, steps]) {
    const params = new URLSearchParams(init);
    return apply(params, [["toString"], ...steps], () => [[...params], params.size, `${params}`]);
  },
  linkedParams([query, steps]) {
    const url = new URL(`http://a.test/?${query}#top`);
    return apply(url.searchParams, steps, () => url.href);
  },
  headers([init, steps]) {
    const headers = new Headers(init);
    return apply(headers, [["getSetCookie"], ...steps], () => [...headers]);
  },
  request: (init) => describe(new Request("http://a.test/é", init)),
  response: ([body, init]) => describe(new Response(body, init)),
  encode([text, room]) {
    const into = new Uint8Array(room);
    const { read, written } = new TextEncoder().encodeInto(text, into);
    return [bytes(new TextEncoder().encode(text)), read, written, bytes(into)];
  },
  decode([chunks, options]) {
    const decoder = new TextDecoder("utf-8", options);
    const streamed = () =>
      chunks.map((chunk) => decoder.decode(new Uint8Array(chunk), { stream: true })).join("") +
      decoder.decode();
    const whole = () => new TextDecoder("utf8", options).decode(new Uint8Array(chunks.flat()));
    return each([whole, streamed], (work) => work());
  },
  base64: (text) => each([atob, btoa], (convert) => convert(text)),
  async form(pairs) {
    const form = new FormData();
    for (const [name, value] of pairs) form.append(name, value);
    return each([form, new URLSearchParams(pairs)], (body) =>
      new Response(body).formData().then(describeForm),
    );
  },
};

export default async (json) =>
  JSON.stringify(await each(JSON.parse(json), ([name, input]) => probes[name](input)));
