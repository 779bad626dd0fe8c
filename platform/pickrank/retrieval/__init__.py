"""Finding the few items of a catalogue that are worth ranking for a request."""
