"""The stages of training. Each says what it trains, on what, and how it is judged."""
