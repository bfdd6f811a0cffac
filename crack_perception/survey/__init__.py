"""The survey: locates each frame, and maintains one measured record per physical defect."""
