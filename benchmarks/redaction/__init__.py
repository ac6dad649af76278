"""What `batchner redact` hides, loses and costs, beside Presidio."""
