# Tennis on one GPU. Not yet run or tuned on a real one.
# It has thousands of courts, large batches and a captured update.
format_version: 4

trainer:
  accelerator: cuda
  precision: bf16-mixed

model:
  algorithm:
    class_path: lit_tennis.learning.D4PG
    init_args: {v_min: -0.1, v_max: 0.3, atoms: 101, critics: 1, target_noise: 0}
  network:
    class_path: lit_tennis.policy.MLP
    init_args: {hidden: [512, 256], actor_hidden: [256, 128], activation: relu}
  normalise:  # one frame: racket x, y, vx, vy; ball x, y; racket vx, vy
    class_path: lit_tennis.policy.FixedStatistics
    init_args:
      game: tennis
      mean: [-6, -1, 0, 0, 0, 1.5, 0, 0]
      scale: [4, 1, 20, 5, 6, 3, 20, 5]
  fill_frames: true
  scale_rewards: false
  weight_decay: 0
  compile: false
  actor_lr: 1e-3
  critic_lr: 2e-3
  lr_half_life: 10_000
  tau: 0.04
  action_penalty: 1e-3
  cuda_graphs: true
  precondition: false

data:
  task:
    class_path: lit_tennis.envs.Tennis
    init_args: {courts: 2048}
  steps_per_round: 4
  random_frames: 50_000
  random_hold: 1
  updates_per_frame: 0.002  # four updates for each step of all courts
  batch_size: 8192
  buffer_size: 4e6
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
  max_frames: 10e6
  eval_every: 1e6
  log_every: 100_000
  checkpoint_every: 5e6
  eval_episodes: 32
  final_episodes: 100
