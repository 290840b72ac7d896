"""Distance matrices."""
