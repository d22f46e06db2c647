"""Finding keys in what the sandbox sends. Nothing here does any I/O."""
