"""Grid-based clustering."""
