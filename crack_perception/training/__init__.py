"""Training: configuration, data, losses and the training loop."""
