"""From windows of token ids to logits."""
