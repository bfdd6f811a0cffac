"""The networks, their checkpoint format and the bundled weights."""
