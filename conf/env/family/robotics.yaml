# @package _global_
# For Gymnasium-Robotics' ids. They need no wrappers.
