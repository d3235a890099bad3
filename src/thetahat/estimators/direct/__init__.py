"""The arithmetic of the estimators that need no general search: closed forms, least squares and EM."""
