"""Decides from the source whether a module may modify built-ins, and so cannot run where they are frozen.

A wrong yes costs start-up time. A wrong no, which takes a property name computed at run time or a write to
a built-in method, gives the same TypeError on every run. Isolation depends on neither.
"""

from tekhen.deployment.javascript.syntax import ParsedModule, Place, operands
from tekhen.sandbox.linking.usage import (
    is_called,
    is_field,
    is_written,
    operator_on,
    parent_type,
    with_parentheses,
)


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_GLOBAL_OBJECT = _words("globalThis self")
_CONVERTERS = _words(
    """BigInt Boolean Number String atob btoa decodeURI decodeURIComponent encodeURI encodeURIComponent escape
    isFinite isNaN parseFloat parseInt structuredClone unescape"""
)
_BUILTINS = _CONVERTERS | _words(
    """AggregateError Array ArrayBuffer AsyncDisposableStack Atomics BigInt64Array BigUint64Array DataView
    Date DisposableStack Error EvalError FinalizationRegistry Float16Array Float32Array Float64Array Function
    Int16Array Int32Array Int8Array Intl Iterator JSON Map Math Object Promise Proxy RangeError ReferenceError
    Reflect RegExp Set SharedArrayBuffer SuppressedError Symbol SyntaxError Temporal TypeError URIError
    Uint16Array Uint32Array Uint8Array Uint8ClampedArray WeakMap WeakRef WeakSet WebAssembly eval
    AbortController AbortSignal Blob CryptoKey DOMException Event EventTarget File FormData Headers Request
    Response TextDecoder TextEncoder URL URLSearchParams clearInterval clearTimeout console crypto fetch
    obelisk performance process queueMicrotask setInterval setTimeout"""
)
# Properties that lead from any value to a built-in.
_INDIRECT_ACCESS = _words("constructor __proto__ getPrototypeOf __lookupGetter__ __lookupSetter__")
# Methods of every object that return or change it.
_SELF_METHODS = _words("valueOf __defineGetter__ __defineSetter__")
_CALLBACK_TAKERS = _words(
    "catch every filter finally find findIndex findLast findLastIndex flatMap forEach map some then"
)
_VARIABLES = _words("identifier shorthand_property_identifier shorthand_property_identifier_pattern")
_COMPUTED = "[]"


def may_modify_builtins(module: ParsedModule) -> bool:
    if module.root.has_error:
        return True
    host_classes = {
        local
        for local, imported in module.bindings.items()
        if imported.specifier.startswith("obelisk:") and (imported.name or "").endswith("Error")
    }
    roots = ((_BUILTINS | _GLOBAL_OBJECT) - module.declared) | host_classes
    for place in module.mentions(roots | _INDIRECT_ACCESS):
        name = module.name_of(place.node)
        if name in _INDIRECT_ACCESS:
            if _reaches_builtin_indirectly(module, place, name):
                return True
        elif place.node.type in _VARIABLES and _exposes_builtin(module, place, name):
            return True
    return False


def _reaches_builtin_indirectly(module: ParsedModule, place: Place, name: str) -> bool:
    if place.node.type == "string_fragment" and place.parent:
        place = place.parent
        return not (_is_only_inspected(place) or is_field(place, "pair", "key"))
    if place.parent is None or not is_field(place, "member_expression", "property"):
        return parent_type(place) in ("pair_pattern", "object_pattern", "object_assignment_pattern")
    if name != "constructor":
        return True
    use, path = _follow_members(module, place.parent)
    if path:
        return path[0] != "name" or is_written(use)
    return not (
        is_written(use) or _is_only_inspected(use) or _callee_taking(module, use) == "captureStackTrace"
    )


def _exposes_builtin(module: ParsedModule, place: Place, name: str) -> bool:
    use, members = _follow_members(module, place)
    path = [name, *members]
    while len(path) > 1 and path[0] in _GLOBAL_OBJECT:
        del path[0]
        if path[0] not in _BUILTINS | _GLOBAL_OBJECT | _SELF_METHODS | {_COMPUTED}:
            return False  # the user's own global, which is cleared after the run
    if is_written(use):
        return True
    if _is_only_inspected(use) or _is_plain_data(path):
        return False
    if path[0] in ("eval", "Function", _COMPUTED) or _SELF_METHODS.intersection(path[-1:]):
        return True
    if is_called(use) or is_field(use, "new_expression", "constructor"):
        if "prototype" in path:  # `Array.prototype.push(1)` changes the prototype itself
            return path[-1] not in ("call", "apply", "bind")
        return _COMPUTED in path and path[0] not in ("console", "Math")
    if parent_type(use) == "class_heritage":
        return False
    is_function = path[0] in _CONVERTERS or (len(path) == 2 and path[1] != _COMPUTED)
    return not (is_function and "prototype" not in path and _callee_taking(module, use) in _CALLBACK_TAKERS)


def _is_plain_data(path: list[str]) -> bool:
    match path:
        case ["process", "env", *_]:
            return True
        case ["Symbol", member]:
            return member not in ("prototype", "for", "keyFor", _COMPUTED, *_SELF_METHODS)
        case [_, member, *_]:
            is_constant = member.isupper() and member != "UTC"
            return is_constant or member in ("name", "length", "NaN", "stackTraceLimit")
    return False


def _follow_members(module: ParsedModule, place: Place) -> tuple[Place, list[str]]:
    """From `a` in `a.b["c"]`, the whole expression and ["b", "c"]."""
    path: list[str] = []
    while (place := with_parentheses(place)).parent:
        if is_field(place, "member_expression", "object"):
            key = place.parent.node.child_by_field_name("property")
            path.append(module.name_of(key) if key else _COMPUTED)
        elif is_field(place, "subscript_expression", "object"):
            key = place.parent.node.child_by_field_name("index")
            path.append(module.name_of(key)[1:-1] if key and key.type == "string" else _COMPUTED)
        else:
            break
        place = place.parent
    return place, path


def _is_only_inspected(use: Place) -> bool:
    if operator := operator_on(use):
        return operator not in ("||", "??") and (
            operator != "&&" or is_field(use, "binary_expression", "left")
        )
    return parent_type(use) in (
        "expression_statement",
        "if_statement",
        "switch_statement",
        "switch_case",
    ) or is_field(use, "ternary_expression", "condition")


def _callee_taking(module: ParsedModule, use: Place) -> str:
    """The name of the method that gets this as its callback, or as `captureStackTrace` gets a function."""
    if use.parent is None or use.parent.parent is None or parent_type(use) != "arguments":
        return ""
    callee = use.parent.parent.node.child_by_field_name("function")
    method = callee.child_by_field_name("property") if callee else None
    name = module.name_of(method) if method else ""
    position = 1 if name == "captureStackTrace" else 0
    return name if operands(use.parent.node)[position : position + 1] == [use.node] else ""
