"""The content of `schemas/`."""

import json
from importlib import resources

from tekhen.contracts import topics
from tekhen.contracts.deployment import deployment_schema
from tekhen.contracts.openapi import openapi


def schema_files() -> dict[str, str]:
    """Each file's text, by its path."""
    documents = {
        "openapi.json": openapi(),
        "asyncapi.json": topics.asyncapi(),
        "deployment.schema.json": deployment_schema(),
        **{topics.record_file(topic): topics.record_schema(topic) for topic in topics.TOPICS},
    }
    texts = {path: json.dumps(document, indent=2) + "\n" for path, document in documents.items()}
    return texts | {
        "host.d.ts": (resources.files("tekhen.deployment.javascript") / "host.d.ts").read_text("utf-8")
    }
