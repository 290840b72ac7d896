"""Times every public estimator and function against its fastest peer on many kinds of input."""
