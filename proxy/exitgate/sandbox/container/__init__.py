"""Sandboxes that are containers, with no network but a relay's listeners on loopback."""
