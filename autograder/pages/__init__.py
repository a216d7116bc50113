"""Results and final scores as people see them: in a terminal, in a notebook and as pages."""
