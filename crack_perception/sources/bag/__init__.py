"""Reading, recovering and writing bag files without ROS."""
