"""Linear algebra on batches. It hides what differs between NumPy and JAX, and knows nothing of problems."""
