"""Arrays, tables and files to checked rows."""
