"""Bundles and checkpoints: their formats, their versions and their migrations."""
