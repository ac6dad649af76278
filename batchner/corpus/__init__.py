"""Finding, reading and typing inputs, and publishing output parts."""
