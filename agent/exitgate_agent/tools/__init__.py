"""The model proposes calls; this package checks them, asks the person where it must, and runs them."""
