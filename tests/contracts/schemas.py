"""Reads the published schemas, as a program in another language would."""

import json
from pathlib import Path

from jsonschema import Draft7Validator

from tekhen.contracts.json_schema import rewritten

REPO = Path(__file__).parents[2]
SCHEMAS = REPO / "schemas"


def published(name):
    return json.loads((SCHEMAS / name).read_text())


def closed(schema):
    """Published objects may gain keys. Here, a key that is not described is a fault."""
    return rewritten(
        schema,
        lambda part: (
            {"additionalProperties": False, **part} if "type" in part and "properties" in part else part
        ),
    )


def record_validator(topic):
    return Draft7Validator(closed(published(f"records/{topic}.schema.json")))


def closed_openapi():
    document = published("openapi.json")
    named = document["components"]["schemas"]
    named |= {name: closed(schema) for name, schema in named.items()}
    return document
