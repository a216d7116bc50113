"""A class's run: from a download to stored attempts, results and pages."""
