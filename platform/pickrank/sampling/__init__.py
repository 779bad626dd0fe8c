"""Monte-Carlo draws of scores and vectors, and what is read from them."""
