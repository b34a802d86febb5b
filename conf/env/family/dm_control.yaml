# @package _global_
# For every dm_control/ id. They need no wrappers.
