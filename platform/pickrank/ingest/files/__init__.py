"""Each type of file, read as sheets. Nothing here knows what the columns mean."""
