"""The per-frame processing that the node and the commands share."""
