# @package _global_
demo: false  # Pseudo labels come from `tapetum pseudo-label`, never from the simulator.
