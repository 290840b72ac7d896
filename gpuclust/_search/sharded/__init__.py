"""Search over blocks of rows: out of core and on Dask."""
