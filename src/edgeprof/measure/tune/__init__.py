"""The plan of `tune`: a search among settings and precisions, before its confirmation."""
