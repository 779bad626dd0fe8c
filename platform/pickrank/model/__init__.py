"""A trained model: how it ranks, how it answers a request, and how it is stored."""
