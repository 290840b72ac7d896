"""The types that all distance computations share."""
