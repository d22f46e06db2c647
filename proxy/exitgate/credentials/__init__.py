"""Secrets: where they come from, their placeholders, putting them in and masking them out."""
