defaults:
  - redq
  - _self_

policy:
  _target_: runner.policies.RLPD
