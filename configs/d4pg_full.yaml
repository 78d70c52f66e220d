# Tennis with all that is in the D4PG paper.
# That is n-step returns, prioritised replay, and several workers in their own processes.
format_version: 4

model:
  algorithm:
    class_path: lit_tennis.learning.D4PG
    init_args: {v_min: -0.1, v_max: 0.3, atoms: 32, critics: 1, target_noise: 0}
  network:
    class_path: lit_tennis.policy.MLP
    init_args: {hidden: [64, 64], change_gains: [1, 1, 0, 0, 6, 4, 0, 0], activation: relu}
  normalise:  # one frame: racket x, y, vx, vy; ball x, y; racket vx, vy
    class_path: lit_tennis.policy.FixedStatistics
    init_args:
      game: tennis
      mean: [-6, -1, 0, 0, 0, 1.5, 0, 0]
      scale: [4, 1, 20, 5, 6, 3, 20, 5]
  fill_frames: true
  scale_rewards: false
  weight_decay: 0
  actor_lr: 4e-3
  critic_lr: 6e-3
  lr_half_life: 3_000  # so that what is learnt stays learnt
  tau: 0.04
  action_penalty: 1e-3
  precondition: false

data:
  task:
    class_path: lit_tennis.envs.Tennis
    init_args: {courts: 8}  # for each worker
  actors: 2
  asynchronous: false
  last_actor_noise: 0.7
  steps_per_round: 16
  random_frames: 2_000
  random_hold: 1
  updates_per_frame: 0.0625
  batch_size: 256
  buffer_size: 2e6
  gamma: 0.98
  n_step: 3
  priorities:
    class_path: lit_tennis.experience.Priorities
    init_args: {alpha: 0.6, beta: 0.4, anneal_updates: 10_000}
  reward:
    class_path: lit_tennis.experience.GroundedReward
    init_args: {fault_factor: 8, air_cost: 0.001}
  noise:
    class_path: lit_tennis.experience.Gaussian
    init_args: {scale: [0.18, 0.3]}  # move, jump

run:
  max_frames: 200_000
  eval_every: 40_000
  eval_episodes: 32
  final_episodes: 100
