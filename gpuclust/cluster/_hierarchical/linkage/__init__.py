"""Linkage algorithms. Each yields batches of `Merges`, which `merges.collect_merges` orders."""
