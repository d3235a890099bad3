"""What the sweep times. A section yields its cases for a number of rows; each is run before the next is made."""
