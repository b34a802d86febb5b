# @package _global_
# For every MiniGrid- and BabyAI- id. Their mission is encoded wherever the wrappers leave it as text.
