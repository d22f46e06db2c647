"""The launcher behind `exitgate run`."""
