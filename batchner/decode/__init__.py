"""From logits to tagged words and spans."""
