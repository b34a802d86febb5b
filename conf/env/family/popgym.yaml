# @package _global_
# For every popgym- id. They need no wrappers.
