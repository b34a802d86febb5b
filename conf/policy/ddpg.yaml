defaults:
  - family/actor_critic
  - _self_

policy:
  _target_: runner.policies.DDPG
  num_critics: 1
  exploration: gaussian
  exploration_std: 0.1
  ou_theta: 0.15
