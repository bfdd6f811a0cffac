"""Readers for annotated image datasets."""
