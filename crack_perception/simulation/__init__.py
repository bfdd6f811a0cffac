"""The demo flight: generated pavement, and a camera that flies over it."""
