// The lines of a workflow around the one that took a step.
import { get, pathOf, requestText } from "./api.js";
import { clipped, code, h } from "./dom.js";
import { section } from "./tabs.js";

const LINES_AROUND = 6;
const LINE_CHARS = 400;

export async function sourceOf(title, workflowId, version) {
  const { component_id, wasm_backtrace } = await get(`${pathOf(workflowId)}/backtrace`, { version });
  const [{ file, line }, ...callers] = wasm_backtrace.frames.map((frame) => frame.symbols[0]);
  const text = await requestText("GET", `/v1/components/${component_id.component_digest}/source`, { file });
  const first = Math.max(1, line - LINES_AROUND);
  const lines = text
    .trimEnd()
    .split(/\r\n|[\r\n\u2028\u2029]/)
    .slice(first - 1, line + LINES_AROUND)
    .map((each) => clipped(each, LINE_CHARS));
  const caller = (frame) => h("span", `from ${frame.file}:${frame.line}`);
  return section(
    `${title} ${file}:${line}`,
    code(lines, first, line),
    callers.length > 0 && h("p", { class: "facts" }, callers.map(caller)),
  );
}
