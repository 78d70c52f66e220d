# TD3 with one setting for every task.
seed_everything: 0

trainer:
  accelerator: cpu  # networks this small are slower on a GPU

model:
  compile: true
  algorithm:
    class_path: lit_tennis.learning.TD3
  network:
    class_path: lit_tennis.policy.MLP
    init_args: {hidden: [128, 128], layer_norm: true, activation: silu}
  normalise:
    class_path: lit_tennis.policy.RunningStatistics
  scale_rewards: true  # so that returns lie within ±5, in any units
  policy_per: kind
  actor_lr: 1e-3
  critic_lr: 2e-3
  lr_half_life: 50_000
  weight_decay: 0.01
  tau: 0.05

data:
  task:  # --task replaces it
    class_path: lit_tennis.envs.Tennis
    init_args: {courts: 1}
  steps_per_round: 32
  random_frames: 5_000
  random_hold: 5  # so that random play goes somewhere
  max_held_actions: 4  # a body with more joints would only fall over
  updates_per_frame: 1
  batch_size: 128
  buffer_size: 1e6
  gamma: 0.99
  n_step: 3  # carries a failure back to its cause
  n_step_if_endless: 1  # where none can happen, shorter returns learn faster
  noise:
    class_path: lit_tennis.experience.Gaussian
    init_args: {scale: 0.15}

run:
  max_frames: 100_000
  eval_every: 5_000
  eval_episodes: 8
