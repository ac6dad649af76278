# ruff: noqa
# FORWARD
from batchner.corpus.column_paths import (
    DEFAULT_TEXT_COLUMN,
    EACH,
    LISTS,
    TextPath,
    added_fields,
    check_text_columns,
    find_text_paths,
    in_lists,
    or_default,
    possible_paths,
)
from batchner.corpus.schema import fold, spellings
