"""What was logged: lists and their columns, whole data sets, splits and the catalogue."""
