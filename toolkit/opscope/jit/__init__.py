"""`to_static`: capture a function as a program, and run a program as one node on the tape."""
