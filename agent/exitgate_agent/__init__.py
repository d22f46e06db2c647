"""A small tool loop for a model, made to run inside the exitgate sandbox."""
