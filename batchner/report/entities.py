from batchner.results.tables import scan_entities  # noqa: F401  FORWARD
