"""The distance engine: exact metrics, their prefilters, and tile plans."""
