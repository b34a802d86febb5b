# @package _global_
# For highway-env's ids. They need no wrappers.
