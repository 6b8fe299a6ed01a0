"""Find a function's source, rewrite it, and compile it again."""
