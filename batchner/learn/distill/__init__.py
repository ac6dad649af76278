"""Making a draft: a small model that imitates the full one on the user's own text."""
