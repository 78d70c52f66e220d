# D4PG, tuned for Gymnasium's Pendulum.
# It trains within the 20,000 steps that the Stable-Baselines3 zoo takes.
format_version: 4

model:
  algorithm:
    class_path: lit_tennis.learning.D4PG
    init_args: {v_min: -60, v_max: 1, atoms: 101, critics: 1, target_noise: 0}
  network:
    class_path: lit_tennis.policy.MLP
    init_args: {hidden: [128, 128], actor_hidden: [64, 64], layer_norm: false, activation: relu}
  scale_rewards: false
  weight_decay: 0
  actor_lr: 2e-3
  critic_lr: 2e-3
  lr_half_life: 5_000
  tau: 0.02
  action_penalty: 1e-4
  precondition: false

data:
  task:
    class_path: lit_tennis.envs.Gymnasium
    init_args: {id: Pendulum-v1, courts: 4}
  steps_per_round: 10
  random_frames: 1_000
  random_hold: 1
  updates_per_frame: 0.5
  batch_size: 256
  buffer_size: 20_000
  recency: 0
  gamma: 0.98
  n_step: 3
  noise:
    class_path: lit_tennis.experience.Gaussian
    init_args: {scale: 0.15}
  reward:
    class_path: lit_tennis.experience.ScaledReward
    init_args: {scale: 0.1}

run:
  max_frames: 20_000
  eval_every: null  # a few episodes say more about their starting angles than about the policy
  final_episodes: 300
