# D4PG by self-play, in our competitive variant of Tennis.
format_version: 4

model:
  algorithm:
    class_path: lit_tennis.learning.D4PG
    init_args: {v_min: -1, v_max: 1, atoms: 32, critics: 1, target_noise: 0}
  network:
    class_path: lit_tennis.policy.MLP
    init_args: {hidden: [128, 128], change_gains: [1, 1, 0, 0, 6, 4, 0, 0]}
  normalise:  # one frame: racket x, y, vx, vy; ball x, y; racket vx, vy
    class_path: lit_tennis.policy.FixedStatistics
    init_args:
      game: tennis
      mean: [-6, -1, 0, 0, 0, 1.5, 0, 0]
      scale: [4, 1, 20, 5, 6, 3, 20, 5]
  fill_frames: true
  scale_rewards: false
  weight_decay: 0
  actor_lr: 2e-3
  critic_lr: 3e-3
  lr_half_life: 12_000  # so that what is learnt stays learnt
  tau: 0.02
  action_penalty: 1e-3
  precondition: false

data:
  task:
    class_path: lit_tennis.envs.Duel
    init_args: {courts: 32, feed_chance: 0.5}  # so that it also meets shots that it never plays
  steps_per_round: 8
  random_frames: 2_000
  random_hold: 1
  updates_per_frame: 0.0625
  batch_size: 256
  buffer_size: 1e6
  recency: 0
  gamma: 0.99
  n_step: 5
  self_play:
    class_path: lit_tennis.experience.SelfPlay
    init_args: {snapshot_every: 150_000, latest_chance: 0.1}  # mostly its past selves, so that it beats them all
  noise:
    class_path: lit_tennis.experience.Gaussian
    init_args: {scale: [0.18, 0.3]}  # move, jump
  noise_half_life: 1e6  # a shot near the wall needs a steady hand

run:
  max_frames: 3e6
  eval_every: 300_000
  eval_episodes: 128
  checkpoint_every: 1e6
  log_every: 10_000
  final_episodes: 100
