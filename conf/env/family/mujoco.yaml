# @package _global_
# For Gymnasium's MuJoCo locomotion and pendulum ids. They need no wrappers.
