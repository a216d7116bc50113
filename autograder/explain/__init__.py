"""`explain_fit`: why a reader's own training is slow. See docs/explain-fit.md."""

from autograder.explain.diagnosis import explain_fit
from autograder.explain.report import Cause, Finding, Report

__all__ = ["Cause", "Finding", "Report", "explain_fit"]
