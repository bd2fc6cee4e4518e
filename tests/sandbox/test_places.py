"""Stacks have the lines and columns that Node gives, however linking has rewritten a module."""

import dataclasses
import json
import re
import subprocess

import pytest
import pytest_asyncio
from hypothesis import given, settings
from hypothesis import strategies as st

from tekhen.deployment.javascript.source_maps import original_place, original_text
from tekhen.deployment.model import Modules
from tekhen.deployment.source_map import SourceMap
from tekhen.sandbox.server.supervisor import Sandbox
from tests.harness import npm
from tests.harness.tools import need_tool
from tests.sandbox.running import MAIN, activity, run, text, workflow

in_module_loop = pytest.mark.asyncio(loop_scope="module")

RETURNS_STACK = "export default function main() { return new Error().stack }"
LIB = "export let live = () => { throw new Error() }; export const reset = () => { live = null };"
IMPORT = 'import { live } from "./lib.js";'
# The default export of each throws, when it is called or constructed.
CASES = [
    "export default function main() { throw new Error() }",
    "export default () => null.x",
    "export default function () { /* é😀 */ missing }",
    "export default async function () { await 0; [].x.y }",
    "\ufeffexport default () => { '😀'; throw new Error() }",
    "#!/usr/bin/env node\r\nexport\r\ndefault () =>\r\n  null.x",
    f"{IMPORT} export default () => live()",
    f"{IMPORT}\nexport default () => {{ 0 && live(); 0 && live(); live () }}",
    f"{IMPORT}\nexport default () => {{\r\n  live\r\n  /* 😀 */ (null.x) }}",
    f"{IMPORT}\nexport default () => {{\n  live\n  () }}",
    f"{IMPORT}\nexport default () => [0 && live(), (live)()]",
    f"{IMPORT}\nexport default () => [0 && live(), live?.()]",
    f"{IMPORT}\nexport default () => [0 && live(), live`a`]",
    f"{IMPORT}\nexport default () => [0 && live(), new live.call()]",
    'import {\r\n  live as é, // 😀\r\n} from "./lib.js"; export default () => é()',
    "export default () => fail(); function fail() { throw new Error() }",
    "export default (() => fail()); export function fail() { '\u2028'; throw new Error() }",
    "export default class extends class { constructor() { null.x } } {}",
    "export default class { field = null.x }; export { fail }; function fail() {}",
    "export default function* () {}; export const use = () => [import.meta, null.x]",
]
CALLER = """
const stackOf = async (module) => {
  const main = module.use ?? module.default;
  try { await (`${main}`.startsWith("class") ? new main() : main()) } catch (error) { return error.stack }
};
"""
MODULES = {"lib.js": LIB, **{f"case{number}.js": source for number, source in enumerate(CASES)}}
ALL = (
    "".join(f'import * as m{number} from "./case{number}.js";\n' for number in range(len(CASES)))
    + CALLER
    + f"const all = [{', '.join(f'm{number}' for number in range(len(CASES)))}];\n"
    + "const main = async () => JSON.stringify(await Promise.all(all.map(stackOf)));\n"
)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def sandbox():
    async with Sandbox() as sandbox:
        yield sandbox


def node(folder, script):
    (folder / "package.json").write_text('{"type": "module"}')
    (folder / "main.js").write_text(script)
    return json.loads(subprocess.check_output([need_tool("node"), "main.js"], cwd=folder))


def places_by_case(stacks):
    found = (re.findall(r"(?:case\d+|lib)\.js:\d+:\d+", stack) for stack in stacks)
    return dict(zip(CASES, found, strict=True))


@in_module_loop
async def test_places_are_those_of_node(sandbox, tmp_path):
    for path, source in MODULES.items():
        (tmp_path / path).write_bytes(source.encode())
    expected = places_by_case(node(tmp_path, f"{ALL}console.log(await main())"))
    result = await run(sandbox, activity(source=f"{ALL}export default main", modules=MODULES))
    assert all(expected.values())
    assert places_by_case(json.loads(json.loads(result.value))) == expected


@in_module_loop
async def test_a_formatter_of_the_code_gets_the_same_places(sandbox):
    formatter = "(_, [at]) => [at.getFunctionName(), at.getFileName(), at.getColumnNumber(), at].join()"
    source = f"{RETURNS_STACK}\nError.prepareStackTrace = {formatter}"
    assert await run(sandbox, activity(source=source)) == text("main,main.js,41,main (main.js:1:41)")


@in_module_loop
async def test_a_run_of_format_1_reads_the_columns_that_it_always_did(sandbox):
    job = workflow(source=RETURNS_STACK)
    assert await run(sandbox, job) == text("Error\n    at main (main.js:1:41)")
    assert await run(sandbox, dataclasses.replace(job, format=1)) == text(
        "Error\n    at main (main.js:1:136)"
    )


@in_module_loop
async def test_with_a_malformed_map_a_stack_names_the_bundle(sandbox):
    job = activity(source=RETURNS_STACK)
    job.deployment.components[MAIN].code.source_maps["main.js"] = '{"sources": ["a.ts"], "mappings": "A!"}'
    assert await run(sandbox, job) == text("Error\n    at main (main.js:1:41)")


def test_a_real_map_is_read_as_node_reads_it(tmp_path):
    npm.link_packages(tmp_path)
    script = """
        import { SourceMap } from "node:module";
        import { buildSync } from "esbuild";
        const stdin = { contents: 'export * from "jose"', resolveDir: "." };
        const [map, code] = buildSync({ stdin, bundle: true, sourcemap: true, outfile: "o.js", write: false })
          .outputFiles.map((file) => file.text);
        const reader = new SourceMap(JSON.parse(map));
        const places = code.split("\\n").flatMap((text, line) => [0, text.length >> 1].map((column) => {
          const found = reader.findEntry(line, column);
          const place = [found.originalSource, found.originalLine + 1, found.originalColumn + 1];
          return [line + 1, column + 1, found.generatedLine === line ? place : null];
        }));
        console.log(JSON.stringify([map, places]));"""
    map_text, places = node(tmp_path, script)
    source_map = SourceMap(map_text)
    assert sum(place is not None for *_, place in places) > 1000
    for line, column, place in places:
        assert source_map.place(line, column) == (place and tuple(place))


ODD_VALUES = st.recursive(st.none() | st.integers() | st.text(max_size=3), st.lists, max_leaves=4)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.fixed_dictionaries(
        {
            "sources": st.just(["a.ts"]) | ODD_VALUES,
            "sourcesContent": ODD_VALUES,
            "mappings": st.text("ACDg/,;!", max_size=12) | ODD_VALUES,
        }
    ).map(json.dumps)
    | st.sampled_from(["", "[" * 10_000, json.dumps({"sources": ["a.ts"], "mappings": "/" * 10_000})])
)
def test_any_map_gives_a_place(map_text):
    code = Modules("b.js", {"b.js": ""}, {"b.js": map_text})
    for column in (None, 1, 5):
        place = original_place(code, "b.js", 1, column)
        assert place.file and place.line > 0 and place.column > 0
    assert isinstance(original_text(code, "a.ts"), str | None)
