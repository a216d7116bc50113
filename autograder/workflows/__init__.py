"""What commands and the server both do: open a course, grade a class, write copies, back up."""
