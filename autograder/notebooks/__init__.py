"""Notebooks as data: read once, matched to a handout, repaired. No student code runs here."""
