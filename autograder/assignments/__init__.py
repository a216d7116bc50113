"""An assignment's folder: its code, its notebooks, its hidden cases and its sample answers."""
