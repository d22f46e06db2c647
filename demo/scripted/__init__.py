"""A model's API with scripted replies, for the demo and the tests. It rejects what the real one would."""
