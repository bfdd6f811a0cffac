"""Frame sources: bags, images and videos."""
