"""A stored survey as CSV, GeoJSON and HTML."""
