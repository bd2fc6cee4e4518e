"""A value's size is known before the memory for it is taken."""

import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tekhen.formats import limits
from tekhen.formats.wit.codec import Oversized, are_equal_params, normalise
from tekhen.formats.wit.types import make_signature
from tekhen.protocol import intake
from tekhen.protocol.public_records import Incoming, read_fulfilment, read_submission

TAG = "record { a: option<string>, b: option<u8> }"
ROWS = f"list<record {{ unit-price: option<f64>, tags: option<list<{TAG}>> }}>"
seeded = settings(derandomize=True, deadline=None, max_examples=100)
texts = st.text('[]{},:"\\é1', max_size=6)
tags = st.fixed_dictionaries({}, optional={"b": st.none() | st.integers(0, 255), "a": st.none() | texts})
prices = st.sampled_from([None, 1, 1.0, 1e-7, 1e300])
rows = st.lists(
    st.fixed_dictionaries({}, optional={"tags": st.lists(tags, max_size=2), "unit-price": prices}), max_size=2
)
values = st.recursive(texts | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(texts, inner))


@seeded
@given(rows)
def test_a_refusal_gives_the_exact_size(value):
    normalised = normalise(ROWS, json.dumps(value))
    size = len(normalised.encode())
    assert normalise(ROWS, json.dumps(value), size) == normalised
    with pytest.raises(Oversized) as error:
        normalise(ROWS, json.dumps(value), size - 1)
    assert error.value.size == size


@seeded
@given(rows, rows)
def test_parameters_are_equal_when_their_normal_forms_are(one, other):
    signature = make_signature([("rows", ROWS)], "result")
    first, second = (normalise(ROWS, json.dumps(each)) for each in (one, other))
    assert are_equal_params(signature, json.dumps([one]), f"[{first}]")
    assert are_equal_params(signature, json.dumps([one]), json.dumps([other])) == (first == second)


def punctuation(value):
    if isinstance(value, list | dict):
        items = [*value, *value.values()] if isinstance(value, dict) else value
        return 2 + max(len(items) - 1, 0) + sum(map(punctuation, items))
    return 2 * isinstance(value, str)


@seeded
@given(st.lists(values, max_size=3))
@pytest.mark.slow
def test_only_punctuation_outside_strings_is_counted(value):
    text, count = json.dumps(value).encode(), punctuation(value)
    assert not intake.has_more_punctuation(text, count)
    assert intake.has_more_punctuation(text, count - 1)


def test_a_long_string_of_brackets_is_neither_deep_nor_large():
    value = ['[{\\"' * 50_000, [[]]]
    raw = msgspec.Raw(json.dumps(value).encode())
    assert intake.parse_value(raw, "it", limits.DEFAULT_VALUE_BYTES) == value


@pytest.mark.parametrize(
    ("read", "record"),
    [
        (read_submission, '{"ffqn":"a:b/c.d","params":[MANY[]]}'),
        (read_submission, '{"ffqn":"a:b/c.d","params":[],"metadata":{PAIRS"":""}}'),
        (
            read_fulfilment,
            '{"execution_id":"E_ID.n:a_1","result":{"ok":[MANY[]]}}',
        ),
    ],
    ids=["params", "metadata", "answer"],
)
def test_a_long_list_is_refused_unparsed(read, record):
    record = record.replace("ID", "0" * 26).replace("MANY", "[]," * 500_000)
    record = record.replace("PAIRS", '"":"",' * 500_000)
    # Only a value that has been parsed is refused with its size.
    with pytest.raises(intake.TooLarge, match=r"^[^(]* exceeds the limit of 1048576 bytes"):
        read(Incoming("topic", 0, 0, 0, record.encode()), limits.DEFAULT_VALUE_BYTES)
