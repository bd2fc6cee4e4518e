import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tekhen.formats.wit.codec import TypeMismatch, check_params, is_permanent, normalise, normalise_params
from tekhen.formats.wit.types import INTEGER_RANGES, make_signature, parse_type

ITEM = "record { unit-price: u32, note: option<string> }"
CASES = "variant { sold-out, try-later(u8) }"


@pytest.mark.parametrize(
    ("type_", "text", "normalised"),
    [
        ("u8", " 7.0 ", "7"),
        ("s8", "-1e2", "-100"),
        ("u64", "18446744073709551615", "18446744073709551615"),
        ("s64", "-9223372036854775808", "-9223372036854775808"),
        ("u64", "9007199254740991.0", "9007199254740991"),
        ("f64", "7", "7.0"),
        ("f64", "-0.0", "0.0"),
        ("f64", "9007199254740992", "9007199254740992.0"),
        ("f64", "18446744073709551616", "1.8446744073709552e+19"),
        ("list<f64>", "[1E21, 0.0000001, 0.0001, 0.1]", "[1e+21,1e-07,0.0001,0.1]"),
        ("f32", "0.5", "0.5"),
        ("char", r'"\ud83d\ude00"', '"😀"'),
        ("string", r'"\u00e9\/\u000a"', r'"é/\n"'),
        ("option<option<u8>>", "1", "1"),
        ("result<_, string>", '{"ok": null}', '{"ok":null}'),
        (ITEM, '{"note": "x", "unit-price": 1}', '{"unit_price":1,"note":"x"}'),
        (ITEM, '{"unit_price": 1}', '{"unit_price":1,"note":null}'),
        (CASES, '"sold-out"', '"sold_out"'),
        (CASES, '{"try-later": 1}', '{"try_later":1}'),
        ("flags { a-b, c }", '["c", "a-b"]', '["a_b","c"]'),
    ],
)
def test_normalised_form(type_, text, normalised):
    assert normalise(type_, text) == normalised


@pytest.mark.parametrize(
    ("type_", "text", "message"),
    [
        ("bool", "1", "expected bool, got the number 1"),
        ("u8", "true", "expected u8, got true"),
        ("f64", "true", "expected f64, got true"),
        ("u8", "1.5", "expected u8, got the number 1.5"),
        ("u8", "256", "which is outside 0 to 255"),
        ("u8", "1e30", "which is outside 0 to 255"),
        ("u64", "18446744073709551616", "the number 18446744073709551616, which is outside"),
        ("s64", "-9223372036854775809", "the number -9223372036854775809, which is outside"),
        ("u64", "9007199254740992.0", "use a BigInt"),
        ("u64", "1.8446744073709552e+19", "use a BigInt"),
        ("f64", "9007199254740993", "cannot hold exactly"),
        ("f64", "18446744073709551617", "cannot hold exactly"),
        ("f32", "0.1", "cannot hold exactly"),
        ("f32", "1e300", "cannot hold exactly"),
        ("f64", "NaN", "invalid JSON at line 1, column 1"),
        ("f64", "1e999", "a number is too large"),
        ("char", '"ab"', "one Unicode scalar"),
        ("string", r'"\ud800"', "lone surrogate"),
        ("string", '"\ud800"', "lone surrogate"),
        ("string", "", "invalid JSON"),
        ("list<u8>", "[" * 100_000 + "]" * 100_000, "nested too deeply"),
        ("list<u8>", "[" * 1020 + "1" * 20 + "]" * 1020, "value[0]: expected u8, got an array of length 1"),
        ("list<u8>", '"AQI="', 'expected list<u8>, got the string "AQI="'),
        ("tuple<u8, u8>", "[1]", "expected tuple<u8, u8>, got an array of length 1"),
        ("tuple<u8, u8>", "[1, null]", "value[1]: expected u8, got null"),
        ("result", '{"ok": 1}', "value.ok: expected null"),
        ("result", '{"ok": null, "err": null}', "got an object with 2 keys"),
        (ITEM, '{"unitPrice": 1}', 'unknown field "unitPrice"; the fields are unit_price, note'),
        (ITEM, "{}", "the field unit_price is missing"),
        (ITEM, '{"unit_price": 1, "unit-price": 2}', "given twice"),
        (CASES, '"try_later"', 'expected {"try_later": payload}'),
        (CASES, '{"sold_out": null}', 'expected "sold_out" with no payload'),
        (CASES, "[]", "expected one of the cases sold_out, try_later"),
        ("flags { a-b }", '["a_b", "a-b"]', "value[1]: the flag a_b is given twice"),
        ("flags { a }", "[{}]", "value[0]: expected one of the flags a"),
        ("u8", json.dumps("\x1b" + "x" * 10_000), r'got the string "\u001b' + "x" * 59 + '..."'),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_a_mismatch_names_its_place_and_cause(type_, text, message):
    with pytest.raises(TypeMismatch) as error:
        normalise(type_, text)
    assert message in str(error.value)


def test_parameters_keep_their_submitted_form_unless_normalised():
    signature = make_signature(
        [("items", f"list<{ITEM}>"), ("case", CASES), ("sizes", "list<f64>")], "result"
    )
    text = '[ [{"note": null, "unit-price": 1}, {"unit_price": 2}], "sold-out", [3, 9007199254740992] ]'
    assert check_params(signature, text) == (
        '[[{"note":null,"unit-price":1},{"unit_price":2}],"sold-out",[3,9007199254740992.0]]'
    )
    assert normalise_params(signature, text) == (
        '[[{"unit_price":1,"note":null},{"unit_price":2,"note":null}],"sold_out",[3.0,9007199254740992.0]]'
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{}", "expected an array of parameters, got an object with 0 keys"),
        ("[1]", "expected 2 parameters (id, items), got 1"),
        (
            '[1, [{"unit_price": 1}, {"unit_price": "x"}]]',
            'parameter 2 (items)[1].unit_price: expected u32, got the string "x"',
        ),
    ],
)
def test_bad_parameters(text, message):
    signature = make_signature([("id", "u8"), ("items", f"option<list<{ITEM}>>")], "result")
    with pytest.raises(TypeMismatch) as error:
        check_params(signature, text)
    assert str(error.value) == message


def test_only_the_name_of_a_variant_case_makes_an_error_permanent():
    variant = "variant { is-permanent, permanent-with(u8), other(string), execution-failed }"
    assert is_permanent(variant, '"is_permanent"')
    assert is_permanent(variant, '{"permanent_with":1}')
    assert not is_permanent(variant, '{"other":"permanent"}')
    assert not is_permanent("string", '"permanent"')
    assert not is_permanent(None, "null")


def test_the_deepest_type_holds_its_deepest_value():
    text = "[" * 63 + "1" + "]" * 63
    assert normalise("list<" * 63 + "u8" + ">" * 63, text) == text


def compound(inner):
    def of_two(one, two):
        (a, a_values), (b, b_values) = one, two
        record = st.fixed_dictionaries({"x_y": a_values, "z": b_values})
        return st.sampled_from(
            [
                (f"list<{a}>", st.lists(a_values, max_size=3)),
                (f"option<{a}>", st.none() | a_values),
                (f"tuple<{a}, {b}>", st.tuples(a_values, b_values).map(list)),
                (f"result<{a}>", st.just({"err": None}) | st.fixed_dictionaries({"ok": a_values})),
                (f"record {{ x-y: {a}, z: {b} }}", record),
                (f"variant {{ x-y, z({b}) }}", st.just("x_y") | st.fixed_dictionaries({"z": b_values})),
            ]
        )

    return st.tuples(inner, inner).flatmap(lambda pair: of_two(*pair))


LEAVES = [
    ("bool", st.booleans()),
    ("string", st.text()),
    ("f64", st.floats(allow_nan=False, allow_infinity=False)),
    ("f32", st.floats(allow_nan=False, allow_infinity=False, width=32)),
    *((name, st.integers(*bounds)) for name, bounds in INTEGER_RANGES.items()),
]
TYPED = st.recursive(st.sampled_from(LEAVES), compound, max_leaves=6)
QUICK = settings(derandomize=True, deadline=None, max_examples=150, database=None)


@QUICK
@given(TYPED, st.data())
def test_normalising_keeps_the_value_and_forgets_its_spelling(typed, data):
    type_, values = typed
    value = data.draw(values)
    normalised = normalise(type_, json.dumps(value))
    assert str(parse_type(type_)) == type_
    assert json.loads(normalised) == value
    assert normalise(type_, normalised) == normalised
    respelled = json.dumps(value, indent=1, sort_keys=True).replace('"x_y"', '"x-y"')
    signature = make_signature([("a", type_)], "result")
    assert normalise_params(signature, check_params(signature, f"[{respelled}]")) == f"[{normalised}]"


@QUICK
@given(TYPED, TYPED, st.data())
def test_a_value_of_another_type_raises_nothing_but_a_mismatch(typed, other, data):
    with suppress(TypeMismatch):
        normalise(typed[0], json.dumps(data.draw(other[1])))
