"""Everything that a user sends or gets back: records, requests, replies and results."""
