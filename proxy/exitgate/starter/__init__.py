"""The first policy, which `exitgate init` writes from the user's own settings."""
