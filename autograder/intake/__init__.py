"""From what students hand in to what the grader runs. No student code runs here."""
