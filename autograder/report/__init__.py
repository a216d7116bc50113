"""Terminal, notebook and HTML views of results."""
