"""Parameters: their ranges, their priors, and the unconstrained scale on which they are sampled."""
