"""Numbers and labels as people write them, whether in a text file, a sheet or a data frame."""
