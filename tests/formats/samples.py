"""JSON texts for each kind of type. Their stored form and their refusals are format.

They also hold the libraries to it: these fail if orjson or Python reads, writes or rejects one differently.
"""

VALUE_LIMIT = 90

VALUES = {
    "bool": ["true", "0", "null", '"true"', "[1]", '{"a":1}', "{}", f'"{"é" * 60}"', f'"{"é" * 61}"'],
    "u8": ["0", "255", "256", "-1", "1.0", "255.0", "0.0", "256.0", "1.5", "true", "1e2", "-0"],
    "s16": ["-32768", "32767", "32768", "-32769"],
    "u32": ["4294967296", "1e30", '"\\u007f\\u2028\\u0000\\n\\u00a0"', "1" + "0" * 70],
    "u64": ["18446744073709551615", "18446744073709551616", "9007199254740991.0", "1.8446744073709552e19"],
    "s64": ["-9223372036854775809", "-9.223372036854775808e18", "9007199254740992.0", "-1e19"],
    "f32": ["0.5", "0.1", "3.4028234663852886e38", "3.402823466385289e38", "16777217", "1", '"1"'],
    "f64": ["1", "1.0", "-0.0", "0", "0.0001", "0.00009", "1e21", "9007199254740991", "9007199254740992"],
    "list<f64>": ["[9007199254740993]", "[0.1,1e-7,1E300]", "[1e999]", "[1,NaN]", "1", "[1,\n ]", "[", ""],
    "char": ['"é"', '"\\ud83d\\ude00"', '"ab"', '""', "1"],
    "string": ['"\\u00e9\\/\\u001f\\u2028"', '"\\ud800"', '"a\nb"', *(f'"{"x" * n}"' for n in (86, 88, 89))],
    "option<u8>": ["null", "1", '"1"', "[" * 1100 + "]" * 1100],
    "tuple<u8, string>": ['[1, "a"]', "[1, 2]", "[1]", '"ab"'],
    "result<u8>": ['{"ok":1}', '{"err":null}', '{"err":1}', '{"ok":1,"err":null}', '{"no":1}', "[1]"],
    "result<_, string>": ['{"ok":null}', '{"err":"a"}'],
    "record { user-id: u8, note: option<string>, more: option<f64> }": [
        '{"note":"a","user-id":1,"more":1}',
        '{"more":1.0,"user_id":1,"note":"a"}',
        '{"user_id":1}',
        '{"user_id":1,"note":null}',
        '{"user_id":1,"user-id":1}',
        '{"note":"a"}',
        '{"other":1}',
        '{"user-id":"a"}',
        "[]",
        *(f'{{"user_id":1,"note":"{"x" * n}"}}' for n in (55, 56)),
    ],
    "list<record { a: option<u8>, b: option<u8> }>": ["[{}]", '[{"b":null}]', "[{},{},{},{},{}]"],
    "variant { no-one, some(u8) }": [
        '"no-one"',
        '"no_one"',
        '{"some":1}',
        '"some"',
        '{"no_one":1}',
        '{"some":""}',
    ],
    "enum { a, b-c }": ['"b-c"', '"c"', "1", '{"a":1,"b":2}', "[[]]"],
    "flags { a, b-c }": ['["b-c","a"]', '["a","b_c"]', '["b-c","b_c"]', '["c"]', "[[]]", '"a"'],
    f"enum {{ {', '.join(f'case-{number}' for number in range(30))} }}": ["1"],
    f"tuple<{', '.join(['string'] * 30)}>": ["1"],
}

# As a deployment writes them, with the canonical text or the refusal that follows.
TYPES = [
    *[
        "result",
        "result<u8,string,>",
        "result<_,u8>",
        "result<_>",
        "result<u8 u8>",
        "tuple<u8,s8,>",
        "tuple<>",
    ],
    *[
        "record{a:u8,b:list<char>,}",
        "record{}",
        "record{a:u8,a:u8}",
        "record{a u8}",
        "record{a_b:u8}",
        "enum{é}",
    ],
    *["variant{a,b(u8)}", "variant{a(u8}", "enum{a(u8)}", "flags{a b}", "enum a", "list u8", "list<u8,u8>"],
    *["", "u8 u8", "u7", "s32", *(f"{name}<u8>" for name in ["own", "borrow", "future", "stream", "map"])],
    *("list<" * depth + "u8" + ">" * depth for depth in (63, 64)),
    *("result<_," * depth + "u8" + ">" * depth for depth in (63, 64)),
    *("record{a:" * depth + "u8" + "}" * depth for depth in (63, 64)),
    *("tuple<u8," * depth + "u8" + ">" * depth for depth in (63, 64)),
    *(f"enum{{{'a' * length}}}" for length in (65_527, 65_528)),
]
RETURN_TYPES = [
    *["u8", "result", "result<u8>", "result<_, string>", "result<u8, u8>"],
    *(f"result<u8, variant {{ a, execution-failed{payload} }}>" for payload in ("", "(u8)")),
]
