"""What yields spans from texts: a model, terms and patterns; and how their spans merge."""
