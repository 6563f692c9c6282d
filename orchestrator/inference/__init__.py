"""Loading a trained detector and running it on frames."""
