"""k-selection."""
