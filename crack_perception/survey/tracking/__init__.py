"""Multi-frame tracking: associates observations with defects and fuses their geometry."""
