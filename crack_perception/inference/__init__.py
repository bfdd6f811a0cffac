"""From an image to detections: preprocessing, the network on a back end, and postprocessing."""
