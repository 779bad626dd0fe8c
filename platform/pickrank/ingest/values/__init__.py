"""What a column holds, decided once from all its cells."""
