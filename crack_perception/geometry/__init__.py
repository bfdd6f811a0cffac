"""Boxes, cameras, transforms, surfaces and georeferencing."""
