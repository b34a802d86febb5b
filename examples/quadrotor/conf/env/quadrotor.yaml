id: quadrotor:Quadrotor-v0
kwargs:
  gusts: 0.5
  reach: 0.25
