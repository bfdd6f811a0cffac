"""PCDETR: a Swin transformer and a ResNet in parallel, before a light detection transformer."""
