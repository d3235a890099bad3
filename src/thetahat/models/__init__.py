"""A family, its fixed values and the data, as one objective."""
