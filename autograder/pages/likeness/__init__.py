"""Pairs of notebooks that are alike. A flag never changes a score."""
