# D4PG for teams, with centralised critics.
# The target noise, the action penalty, plain Adam and uniform replay were tuned together on mpe2's simple_spread.
format_version: 4

model:
  algorithm:
    class_path: lit_tennis.learning.D4PG
    init_args: {critics: 1, target_noise: 0.1}
  network:
    class_path: lit_tennis.policy.MLP
    init_args: {hidden: [128, 128], actor_hidden: [64, 64]}
  centralised: true
  actor_lr: 2e-3
  critic_lr: 3e-3
  lr_half_life: 10_000
  weight_decay: 0.01
  tau: 0.05
  action_penalty: 3e-3
  precondition: false

data:
  task:  # --task replaces it
    class_path: lit_tennis.envs.Tennis
    init_args: {courts: 8}
  steps_per_round: 16
  random_frames: 5_000
  random_hold: 3
  updates_per_frame: 0.125
  batch_size: 256
  buffer_size: 5e5
  gamma: 0.95
  recency: 0
  noise:
    class_path: lit_tennis.experience.Gaussian
    init_args: {scale: 0.5}  # enough to find another way to share the work
  noise_half_life: 300_000

run:
  max_frames: 300_000
  eval_every: 20_000
  eval_episodes: 64
  final_episodes: 100
