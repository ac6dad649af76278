from batchner.text.markup import html_edits, past_markup  # noqa: F401  FORWARD
