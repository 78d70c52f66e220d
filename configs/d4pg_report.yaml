# The Tennis report's D4PG, layer for layer.
# Its networks, preprocessing and settings are those of github.com/tyranitar/tennis.
# It often fails to solve, and d4pg_report_tuned.yaml mends that.
format_version: 4

model:
  algorithm:
    class_path: lit_tennis.learning.D4PG
    init_args: {v_min: -0.1, v_max: 0.1, atoms: 51, critics: 1, target_noise: 0}
  network:
    class_path: lit_tennis.policy.FrameConvolution
    init_args: {channels: 8, hidden: [400, 300], frame_values: 6}
  normalise:  # the network drops the last two values of each frame
    class_path: lit_tennis.policy.FixedStatistics
    init_args:
      game: tennis
      mean: [-6, 0, 0, -2, 0, 1.5, 0, 0]
      scale: [6, 2, 30, 9, 12, 5, 1, 1]
  wait_for_frames: true
  scale_rewards: false
  lr_half_life: null
  weight_decay: 0
  compile: false
  actor_lr: 1e-3
  critic_lr: 1e-3
  tau: 0.001
  policy_delay: 1
  action_penalty: 0
  max_grad_norm: 1
  precondition: false

data:
  task:
    class_path: lit_tennis.envs.Tennis
    init_args: {courts: 1}
  steps_per_round: 1
  random_frames: 0
  random_hold: 1
  updates_per_frame: 1
  batch_size: 64
  buffer_size: 100_000
  recency: 0
  gamma: 0.99
  n_step: 1
  noise:
    class_path: lit_tennis.experience.Gaussian
    init_args: {scale: 0.1}
  reward:
    class_path: lit_tennis.experience.ScaledReward
    init_args: {fault_factor: 10}

run:
  max_frames: 100_000
  stop_when_solved: true
  eval_every: 10_000
  eval_episodes: 32
  final_episodes: 100
