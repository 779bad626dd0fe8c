"""What turns scores into true chances and promises. Each part is fitted beside its use."""
