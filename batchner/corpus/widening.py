# ruff: noqa
# FORWARD
from batchner.corpus.schema import (
    TypeConflictError,
    is_binary,
    is_string,
    is_json_text,
    is_list,
    plain,
    widen,
    widen_fields,
)
