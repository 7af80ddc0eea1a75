"""What is learnt of a posterior before it is sampled: its modes, its tails and where its model is nonlinear."""
