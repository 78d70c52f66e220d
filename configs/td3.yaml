# TD3 on Tennis.
format_version: 4

model:
  algorithm:
    class_path: lit_tennis.learning.TD3
    init_args: {target_noise: 0.1, target_noise_clip: 0.5}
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
  actor_lr: 3e-3
  critic_lr: 5e-3
  lr_half_life: 4_000  # so that what is learnt stays learnt
  tau: 0.04
  action_penalty: 1e-2
  climb_all_critics: false
  precondition: false

data:
  task:
    class_path: lit_tennis.envs.Tennis
    init_args: {courts: 16}
  steps_per_round: 8
  random_frames: 2_000
  random_hold: 1
  updates_per_frame: 0.0625  # one update for each step of the 16 courts
  batch_size: 256
  buffer_size: 2e6
  recency: 0
  gamma: 0.98
  n_step: 3
  reward:
    class_path: lit_tennis.experience.GroundedReward
    init_args:
      scale: 10
      fault_factor: 8  # faults become rare, and must still count
      air_cost: 0.001
      miss_cost: 0.02  # or a racket that waits far from every return never learns to go back
  noise:
    class_path: lit_tennis.experience.Gaussian
    init_args: {scale: [0.18, 0.3]}  # move, jump

run:
  max_frames: 200_000
  eval_every: 20_000
  eval_episodes: 32
  final_episodes: 100
