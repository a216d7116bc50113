"""The public half of each assignment: inputs, baseline, what is compared, targets and hints.

A module in this package that defines `ASSIGNMENT` is an assignment. See docs/authoring.md.
"""
