"""Data that stays where it lies: large files and Dask collections, a block at a time."""
