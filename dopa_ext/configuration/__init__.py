"""Reading gin files, binding them, and telling which values are in force."""
