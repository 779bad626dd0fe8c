"""Whole jobs, such as train or promote, joined from the layers below. The CLI calls these."""
