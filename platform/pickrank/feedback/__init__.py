"""What the server showed, and what people then picked."""
