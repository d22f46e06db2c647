"""The page: as one file for a ticket, and served live."""
