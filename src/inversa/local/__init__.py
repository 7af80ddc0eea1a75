"""The solver, and everything that follows from one linearisation."""
