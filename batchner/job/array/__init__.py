"""Job arrays: independent shards that share one stored plan."""
