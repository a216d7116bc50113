"""What a task is, and how an answer is judged and scored."""
