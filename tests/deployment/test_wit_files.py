from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tekhen.deployment.wit_files.folder import WitFolder
from tekhen.deployment.wit_files.tokens import WitError
from tekhen.formats.wit.signature import Param, Signature
from tekhen.protocol.names import Ffqn

SHOP = """
/// Docs. /* not a block
package acme:shop@1.0.0-beta.1;
use acme:money/types@2.0.0 as money;
/* outer /* inner */ still a comment */
@since(version = 1.0.0)
interface cart {
  use money.{amount as price, currency,};
  use errors.{failure};
  resource session { constructor(); close: func(); }
  flags %flags { gift, %list }
  record item { price: price, %type: tuple<currency, %flags> }
  @unstable(feature = later)
  add: func(items: list<item>, %list: option<u8>,) -> outcome;
  type outcome = result<_, failure>;
  open: func(s: borrow<session>, data: stream<u8>, key: list<u8, 32>) -> result;
  ping: async func() -> result;
}
world exports { export cart; export run: func(); import wasi:io/poll@0.2.0; }
"""
FILES = {
    "wit/app.wit": "package any:app; world app { include acme:shop/exports@1.0.0-beta.1 with { run as go } }",
    "wit/deps/shop/cart.wit": SHOP,
    "wit/deps/shop/errors.wit": "interface errors { variant failure { empty(string), execution-failed } }",
    "wit/deps/money.wit": """package x:y;
        package acme:money@2.0.0 { interface types { type amount = u64; enum currency { eur, usd } } }""",
}


def test_named_types_resolve_across_files_and_packages():
    folder = WitFolder(FILES, "wit")
    item = "record { price: u64, type: tuple<enum { eur, usd }, flags { gift, list }> }"
    assert folder.signature(Ffqn.parse("acme:shop/cart@1.0.0-beta.1.add")) == Signature(
        (Param("items", f"list<{item}>"), Param("list", "option<u8>")),
        None,
        "variant { empty(string), execution-failed }",
    )
    assert folder.signature(Ffqn.parse("acme:shop/cart@1.0.0-beta.1.ping")) == Signature()


def test_an_unsupported_type_fails_only_the_function_that_needs_it():
    with pytest.raises(WitError, match=r"wit/deps/shop/cart.wit:16: borrow types are not supported"):
        WitFolder(FILES, "wit").signature(Ffqn.parse("acme:shop/cart@1.0.0-beta.1.open"))


def interface(body, world="world w { export i; }"):
    return f"package a:b;\ninterface i {{\n{body}\n}}\n{world}"


DOUBLING = " ".join(f"type t{n} = tuple<t{n + 1}, t{n + 1}>;" for n in range(50)) + "type t50 = u8;"
CHAIN = " ".join(f"type t{n} = t{n + 1};" for n in range(2000))


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (interface("f: func() -> result"), 4, 'expected ";", found "}"'),
        (interface("f: func(a_b: u8) -> result;"), 3, "expected a kebab-case name"),
        (interface("/* open"), 3, "never closed"),
        (interface("f: func(a: nope) -> result;"), 3, "the interface a:b/i has no type nope"),
        (interface("use c:d/e.{t};\nf: func(a: t) -> result;"), 3, "the interface c:d/e is not defined"),
        (interface("record r { r: list<r> }\nf: func(a: r) -> result;"), 3, "cannot contain itself"),
        (interface("f: func();"), 3, "must return a result"),
        (interface("f: func() -> result<u8, u8>;"), 3, "the err arm"),
        (interface("f: func(a: list<u8, u8>) -> result;"), 3, "list cannot take 2 types"),
        (interface("f: func() -> result;\nf: func() -> result;"), 4, "f is defined twice"),
        (interface("g: func() -> result;"), 2, "has no function f"),
        (interface("", "world w { import i; }"), 5, "the world w does not export a:b/i"),
        (interface("", "world w { include w; include v; }"), 5, "the world a:b/v is not defined"),
        (interface("", "world w {}\nworld v {}"), 6, "must have one world"),
        (interface("", ""), None, "has no world"),
        ("interface i {}", 1, "declare a package first"),
        (interface(f"{DOUBLING}\nf: func(a: t0) -> result;"), 3, "longer than 65536 characters"),
        (interface(f"{CHAIN}\nf: func(a: t0) -> result;"), 3, "nested more than 64"),
        (interface("f: func(a: " + "list<" * 5000), 3, "nested more than 64"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_an_error_has_its_line(text, line, cause):
    with pytest.raises(WitError, match=cause) as error:
        WitFolder({"a.wit": text}).signature(Ffqn.parse("a:b/i.f"))
    assert (error.value.file, error.value.line) == ("a.wit" if line else None, line)


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(st.integers(0, len(SHOP)), st.integers(0, 12), st.text("{}<>();:,.@%/*_ a1", max_size=3))
def test_a_damaged_file_raises_nothing_but_a_wit_error(start, length, insertion):
    files = FILES | {"wit/deps/shop/cart.wit": SHOP[:start] + insertion + SHOP[start + length :]}
    with suppress(WitError):
        WitFolder(files, "wit").signature(Ffqn.parse("acme:shop/cart@1.0.0-beta.1.add"))
