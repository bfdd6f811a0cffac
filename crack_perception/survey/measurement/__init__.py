"""Per-frame measurement: from detections to centerlines, widths and outlines on the surface."""
