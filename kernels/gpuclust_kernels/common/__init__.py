"""Device functions that several algorithms share."""
