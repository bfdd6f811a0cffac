"""Estimates the surface, the time offset and the camera mount from the images and the sensors."""
