"""Auxcoformer: a crack detector that shares its backbone with a weather restoration network."""
