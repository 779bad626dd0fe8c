"""From noisy scores to probabilities, shortlists and novelty, and how each of those is fitted."""
