"""The directory that is first on a child process's `PYTHONPATH`."""
