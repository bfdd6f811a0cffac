"""Image codecs, quality checks, drawing and synthetic weather."""
