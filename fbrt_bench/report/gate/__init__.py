"""`check`: figures against a baseline or against published ones, and its verdict."""
