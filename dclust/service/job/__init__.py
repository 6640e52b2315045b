"""A job: its schema, its file, its steps and its requirements."""
