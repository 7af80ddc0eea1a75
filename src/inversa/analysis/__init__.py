"""Error analysis: what follows from the linearisation of a finished `Information` or `Retrieval`."""
