"""`make demo`: exitgate's main job, with no key and no internet."""
