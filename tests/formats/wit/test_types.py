import pytest

from tekhen.formats.wit.signature import Param, Signature
from tekhen.formats.wit.types import InvalidType, TypeSyntaxError, make_signature, parse_type


@pytest.mark.parametrize(
    ("written", "canonical"),
    [
        (" list < u8 >\r\n", "list<u8>"),
        ("tuple<u8,string,>", "tuple<u8, string>"),
        ("result", "result"),
        ("result<u8,>", "result<u8>"),
        ("result<_,string>", "result<_, string>"),
        ("record{a-b:option<char>,list:f32,}", "record { a-b: option<char>, list: f32 }"),
        ("variant{a,b ( result )}", "variant { a, b(result) }"),
        ("tuple<enum{a,b},flags{c}>", "tuple<enum { a, b }, flags { c }>"),
    ],
)
def test_types_print_in_one_spacing(written, canonical):
    assert str(parse_type(written)) == canonical
    assert parse_type(canonical) == parse_type(written)


@pytest.mark.parametrize(
    ("text", "cause", "position"),
    [
        ("", "expected a type", 0),
        ("list<i32>", 'found "i32"', 5),
        ("list<u8", 'expected "," or ">", found the end', 7),
        ("list<u8, u8>", 'expected ">"', 9),
        ("result<_>", "expected a type", 8),
        ("u8 u8", "expected the end of the type", 3),
        ("record { unit_price: u8 }", "such as unit-price", 9),
        ("list<enum { a, a }>", 'names "a" twice', 5),
        ("enum { a(u8) }", 'expected "," or "}"', 8),
        ("record {}", "an empty record", 0),
        ("option<stream<u8>>", "stream types are not supported", 7),
        ("list<" * 5000, "more than 64 levels", 320),
        ("tuple<" + "string, " * 9000 + ">", "longer than 65536 characters", 0),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_syntax_error_has_a_cause_and_a_position(text, cause, position):
    with pytest.raises(TypeSyntaxError) as error:
        parse_type(text)
    assert cause in str(error.value)
    assert error.value.position == position


def test_a_signature_holds_canonical_text():
    signature = make_signature(
        [("a", "list< u8>"), Param("b", "s8")], "result<_,variant{x,execution-failed}>"
    )
    assert signature == Signature(
        (Param("a", "list<u8>"), Param("b", "s8")), None, "variant { x, execution-failed }"
    )


@pytest.mark.parametrize(
    "err",
    [
        "u8",
        "enum { execution-failed }",
        "record { a: u8 }",
        "variant { a }",
        "variant { execution-failed(u8) }",
    ],
)
def test_an_err_arm_must_be_able_to_stand_for_a_failure(err):
    with pytest.raises(InvalidType, match="the err arm"):
        make_signature([], f"result<u8, {err}>")


def test_a_return_type_must_be_a_result():
    with pytest.raises(InvalidType, match="must be a result, such as result<u8, string>"):
        make_signature([], "u8")
