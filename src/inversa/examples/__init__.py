"""Worked examples: real forward models, stated as problems."""
