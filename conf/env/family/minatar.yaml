# @package _global_
# For every MinAtar/ id. They need no wrappers.
