# TD3 on Tennis.
seed_everything: 0

model:
  algorithm:
    class_path: lit_tennis.learning.TD3
    init_args: {target_noise: 0.1, target_noise_clip: 0.3}
  network:
    class_path: lit_tennis.policy.MLP
    init_args: {hidden: [128, 128]}
  normalise:  # one frame: racket x, y, vx, vy; ball x, y; racket vx, vy
    class_path: lit_tennis.policy.FixedStatistics
    init_args:
      mean: [-6, -1, 0, 0, 0, 1.5, 0, 0]
      scale: [4, 1, 20, 5, 6, 3, 20, 5]
  actor_lr: 1e-3
  critic_lr: 1e-3
  tau: 0.02
  policy_delay: 2
  action_penalty: 1e-3

data:
  task:
    class_path: lit_tennis.envs.Tennis
    init_args: {courts: 16}
  updates_per_frame: 0.0625  # one update for each step of the 16 courts
  batch_size: 256
  n_step: 5
  reward:
    class_path: lit_tennis.experience.ScaledReward
    init_args: {scale: 10}
  noise:
    class_path: lit_tennis.experience.Gaussian
    init_args: {scale: 0.3}

run:
  max_frames: 200_000
