"""The endpoints that delete, and say how much is stored."""

from tekhen.api.shapes.admin import Deletion, RetainedExecutions, Storage
from tekhen.contracts.operation import Answer, Operation, Parameter
from tekhen.contracts.parameters import EXECUTION_ID
from tekhen.gateway.rest import admin

ADMIN = (
    Operation(
        "DELETE /v1/admin/executions/{id}",
        "deleteExecution",
        "Delete a top-level execution, with its descendants and its retries",
        {200: Answer("It is gone for all readers.", Deletion, has_text_form=False)},
        (
            EXECUTION_ID,
            Parameter(
                "force_non_terminal", bool, "Terminate it first, unless it is of the active deployment."
            ),
        ),
        errors=(412,),
    ),
    Operation(
        "POST /v1/admin/executions/retain",
        "retainExecutions",
        "Delete one batch of the executions that are beyond a count or an age",
        {200: Answer("Repeat it with the cursor while `has_more`.", RetainedExecutions, has_text_form=False)},
        body=admin.RetainExecutionsBody,
        errors=(412,),
    ),
    Operation(
        "GET /v1/admin/storage",
        "getStorage",
        "Get the size of the state, and how many executions and deployments there are",
        {200: Answer("Over all partitions.", Storage, has_text_form=False)},
    ),
)
