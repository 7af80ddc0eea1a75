"""What the user states: the state and its priors, the noise, and the model with its derivatives."""
