"""Parameters are stored as they were submitted, and code gets them in the one form that results have."""

import re

from tekhen.formats.values import Failure
from tekhen.formats.wit.codec import Oversized, TypeMismatch, normalise_params
from tekhen.formats.wit.signature import Signature

_has_several_forms = re.compile(r"\{|f32|f64").search
_GROWTH = 16  # by the options that were left out


def for_code(signature: Signature, params: str, value_limit: int) -> str | Failure:
    if not any(_has_several_forms(param.type) for param in signature.params):
        return params
    try:
        return normalise_params(signature, params, _GROWTH * value_limit)
    except TypeMismatch:
        return params  # A workflow can be replayed on code with another signature.
    except Oversized as oversized:
        return Failure(
            "value_too_large",
            f"with null for each option that was left out, the parameters take {oversized.size} bytes, "
            f"which is over {_GROWTH} times the limit of {value_limit}",
        )
