"""The course directory: nbgrader's folders and gradebook, stored results, and exports."""
