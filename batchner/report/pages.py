from batchner.results.pages import check_page, evaluation_page, save_page  # noqa: F401  FORWARD
