"""From text to words, tokens and windows."""
