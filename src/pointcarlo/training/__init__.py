"""Learning a model from labelled files."""
