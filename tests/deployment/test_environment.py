import pytest

ENVIRON = {"SET": "s3cret", "EMPTY": "", "RAW": "${SET}", "BYTES": "\udcff", "TEKHEN_DATA_DIR": "s3cret"}


def manifest(entries):
    return f'[[activity_js]]\nffqn = "a:b/c.d"\ncontent = "export default 1"\nenv_vars = [{entries}]'


def test_each_form_of_entry(app):
    entries = '"SET", "K=${SET}=1", { key = "EMPTY", optional = true }, { key = "UNSET", optional = true }'
    deployment = app.load(manifest(entries), environ=ENVIRON)
    assert deployment.components["a:b/c.d"].env == {"SET": "s3cret", "K": "${SET}=1", "EMPTY": ""}
    assert "s3cret" not in repr(deployment)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("a${SET}b${EMPTY}c", "as3cretbc"),
        ("${EMPTY:-d} ${EMPTY-d} ${UNSET-d} ${UNSET:-}", "d  d "),
        ("${UNSET:-${EMPTY:-${SET}}}!", "s3cret!"),
        ("${SET:-${UNSET}}", "s3cret"),
        ('${UNSET:-{"a":{"b":"-"}}}}', '{"a":{"b":"-"}}}'),
        ("$SET ${SET ${UNSET:-x", "$SET ${SET ${UNSET:-x"),
        ("${RAW}", "${SET}"),
    ],
)
def test_interpolation(app, value, expected):
    deployment = app.load(manifest(f"{{ key = 'K', value = '{value}' }}"), environ=ENVIRON)
    assert deployment.components["a:b/c.d"].env == {"K": expected}


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ('"TEKHEN_DATA_DIR"', "the engine's own settings"),
        ('{ key = "OBELISK_API_TOKEN", optional = true }', "the engine's own settings"),
        ('{ key = "K", value = "${SET:-${OBELISK__API__TOKEN:-x}}" }', "the engine's own settings"),
        ('"BYTES"', "the value of BYTES is not UTF-8 text"),
        ('"SET", "SET=1"', "SET is listed twice"),
        ('"=1"', "is not a variable's name"),
        ('{ value = "1" }', "this key is required"),
        ('{ key = "K", value = "1", optional = true }', "optional applies only"),
        ('{ key = "K", value = "' + "${A-" * 2000 + "}" * 2000 + '" }', "nested more than 32"),
    ],
    ids=lambda value: value[:30],
)
def test_entries_that_are_always_refused(app, entries, cause):
    (mistake,) = app.mistakes(manifest(entries), environ=ENVIRON, allow_unavailable_runtime_config=True)
    assert cause in mistake
    assert "s3cret" not in mistake


def test_an_unset_variable_is_a_mistake_unless_allowed(app):
    text = manifest('\n"A",\n{ key = "K", value = "${B}" }')
    expected = [
        "deployment.toml:5: activity_js.env_vars: the environment variable A is not set",
        "deployment.toml:6: activity_js.env_vars: the environment variable B is not set",
    ]
    assert app.mistakes(text) == expected
    deployment = app.load(text, allow_unavailable_runtime_config=True)
    assert (list(deployment.warnings), deployment.components["a:b/c.d"].env) == (expected, {})
