# D4PG on a Unity build of Tennis: add --unity PATH.
# The networks are those of d4pg.yaml, so --init can take one of its runs.
# For any other scene, leave out --config.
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
  policy_per: spaces
  weight_decay: 0
  actor_lr: 4e-3
  critic_lr: 6e-3
  lr_half_life: 6_000
  tau: 0.04
  action_penalty: 1e-3
  precondition: false

data:
  task:
    class_path: lit_tennis.envs.Unity
  actors: 1  # players side by side, each in its own process
  last_actor_noise: 1
  steps_per_round: 32
  random_frames: 2_000
  random_hold: 1
  updates_per_frame: 0.125  # a frame costs more here than on the simulator
  batch_size: 256
  buffer_size: 500_000
  recency: 0
  gamma: 0.98
  n_step: 3
  reward:
    class_path: lit_tennis.experience.GroundedReward
    init_args: {fault_factor: 8, air_cost: 0.001}
  noise:
    class_path: lit_tennis.experience.Gaussian
    init_args: {scale: [0.18, 0.3]}  # move, jump

run:
  max_frames: 150_000
  eval_every: 30_000  # each evaluation starts a further player
  eval_episodes: 5
  final_episodes: 10
  checkpoint_every: 10_000
