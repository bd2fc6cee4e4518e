import pytest

from tekhen.protocol.names import Ffqn, InvalidName, camel_case, split_extension, with_extension


def test_a_name_splits_at_its_last_dot():
    ffqn = Ffqn.parse("acme:web-shop/cart@1.0.0-beta.2.add-item")
    assert ffqn == Ffqn("acme", "web-shop", "cart", "1.0.0-beta.2", "add-item")
    assert ffqn.interface_name == "acme:web-shop/cart@1.0.0-beta.2"
    assert str(ffqn) == "acme:web-shop/cart@1.0.0-beta.2.add-item"
    assert Ffqn.parse("a:s3/b.get-URL-2").version is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "expected namespace:package/interface"),
        ("a:b/c", "expected namespace:package/interface"),
        ("a:b/c.addItem", 'the function "addItem" is not kebab-case'),
        ("a:b/c_d.e", 'the interface "c_d" is not kebab-case'),
        ("a:b-/c.d", 'the package "b-" is not kebab-case'),
        ("1a:b/c.d", 'the namespace "1a" is not kebab-case'),
        ("a:b/c@1.d", 'the version "1" is not'),
        ("a:b/c.d\n", r'the function "d\n"'),
        ("a:b/c.\ud800\x9b", r'the function "\ud800\u009b"'),
        ("a:b/c." + "d" * 2000, "longer than 1024 characters"),
    ],
)
def test_a_bad_name_says_which_part_is_wrong(text, cause):
    with pytest.raises(InvalidName) as error:
        Ffqn.parse(text)
    assert cause in str(error.value)


def test_reserved_names():
    names = ["obelisk:a/b.c", "a:b-obelisk-stub/c.d", "a:obelisk/c-obelisk-ext.d"]
    assert [Ffqn.parse(name).is_reserved for name in names] == [True, True, False]


def test_derived_names():
    assert [camel_case(name) for name in ("load-user", "get-URL", "step-2")] == [
        "loadUser",
        "getURL",
        "step2",
    ]
    assert split_extension("a:b-obelisk-ext/c@1.0.0") == ("a:b/c@1.0.0", "ext")
    assert split_extension("a:b/c") == ("a:b/c", None)
    assert with_extension("a:b/c@1.0.0", "schedule") == "a:b-obelisk-schedule/c@1.0.0"
