# Tennis on one court, in as few episodes as it can.
# It is for when play is dear and updates are cheap.
format_version: 4

model:
  algorithm:
    class_path: lit_tennis.learning.D4PG
    init_args: {v_min: -0.1, v_max: 0.3, atoms: 32, target_noise: 0.1}
  network:
    class_path: lit_tennis.policy.MLP
    init_args: {hidden: [64, 64], change_gains: [1, 1, 0, 0, 6, 4, 0, 0], activation: relu}
  normalise:  # one frame: racket x, y, vx, vy; ball x, y; racket vx, vy
    class_path: lit_tennis.policy.FixedStatistics
    init_args:
      game: tennis
      mean: [-6, -1, 0, 0, 0, 1.5, 0, 0]
      scale: [4, 1, 20, 5, 6, 3, 20, 5]
  wait_for_frames: true  # a racket starts nearly under the serve, and a novice would only move away
  scale_rewards: false
  actor_lr: 2e-3
  critic_lr: 3e-3
  lr_half_life: 20_000
  tau: 0.05
  policy_delay: 3
  action_penalty: 1e-3
  weight_decay: 0.4  # without it, so many updates overfit the few rows

data:
  task:
    class_path: lit_tennis.envs.Tennis
    init_args: {courts: 1}
  random_frames: 300
  steps_per_round: 8
  random_hold: 1
  updates_per_frame: 0.25
  updates_per_episode: 120
  batch_size: 192
  buffer_size: 200_000
  gamma: 0.98
  n_step: 4
  reward:
    class_path: lit_tennis.experience.GroundedReward
    init_args: {fault_factor: 8, air_cost: 0.001, miss_cost: 0.02}
  shaping:  # without it, some seeds learn to serve and are slow to find the return
    class_path: lit_tennis.experience.BallTracking
    init_args: {weight: 0.03}
  noise:
    class_path: lit_tennis.experience.Gaussian
    init_args: {scale: [0.14, 0.3]}  # move, jump
  noise_half_life: 4_000  # frames come quickly once rallies do, and then noise only costs points

run:
  max_frames: 100_000
  stop_when_solved: true
  eval_every: null
  final_episodes: 100
