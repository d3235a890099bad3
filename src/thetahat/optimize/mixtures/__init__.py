"""The search for a mixture's best maximum, and the verdict on it. `search.py` tells the method."""
