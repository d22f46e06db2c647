"""Requests that wait for a person, the answers to them, and the ways in which those arrive."""
