"""The JSON that the REST API and the output topics show. `schemas/` is generated from these types.

Import them only under TYPE_CHECKING, so that a node's start does not pay for building them.
"""
