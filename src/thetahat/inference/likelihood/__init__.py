"""The searches and corrections behind likelihood intervals and tests."""
