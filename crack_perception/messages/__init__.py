"""Conversions between ROS messages and the core types. Nothing here imports rclpy."""
