"""The JSON that the REST API and the output topics show. `schemas/` is generated from these types.

Import them only under TYPE_CHECKING, since building them would slow a node's start.
"""
