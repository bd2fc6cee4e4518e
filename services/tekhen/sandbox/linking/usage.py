"""What the code around an expression does with it."""

from tekhen.deployment.javascript.syntax import Place

_WRITING_FIELDS = {
    "assignment_expression": "left",
    "augmented_assignment_expression": "left",
    "assignment_pattern": "left",
    "object_assignment_pattern": "left",
    "for_in_statement": "left",
    "pair_pattern": "value",
    "update_expression": "argument",
}


def with_parentheses(place: Place) -> Place:
    while place.parent and place.parent.node.type == "parenthesized_expression":
        place = place.parent
    return place


def parent_type(place: Place) -> str:
    return place.parent.node.type if place.parent else ""


def is_field(place: Place, parent: str, field: str) -> bool:
    return (
        place.parent is not None
        and place.parent.node.type == parent
        and place.parent.node.child_by_field_name(field) == place.node
    )


def operator_on(place: Place) -> str:
    if place.parent and place.parent.node.type in ("unary_expression", "binary_expression"):
        operator = place.parent.node.child_by_field_name("operator")
        return operator.type if operator else ""
    return ""


def is_written(place: Place) -> bool:
    place = with_parentheses(place)
    parent = parent_type(place)
    if parent in _WRITING_FIELDS:
        return is_field(place, parent, _WRITING_FIELDS[parent])
    return parent in ("array_pattern", "object_pattern", "rest_pattern") or operator_on(place) == "delete"


def is_called(place: Place) -> bool:
    """True of a template's tag too."""
    return is_field(with_parentheses(place), "call_expression", "function")


def starts_statement(place: Place) -> bool:
    while place.parent and place.parent.node.start_byte == place.node.start_byte:
        place = place.parent
        if place.node.type == "expression_statement":
            return True
    return False
