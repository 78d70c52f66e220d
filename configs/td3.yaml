# TD3 on Tennis.
seed_everything: 0

trainer:
  accelerator: cpu  # networks this small are slower on a GPU

model:
  compile: true
  algorithm:
    class_path: lit_tennis.learning.TD3
    init_args: {target_noise: 0.1, target_noise_clip: 0.5}
  network:
    class_path: lit_tennis.policy.MLP
    init_args: {hidden: [64, 64], layer_norm: true, change_gains: [1, 1, 0, 0, 6, 4, 0, 0]}
  normalise:  # one frame: racket x, y, vx, vy; ball x, y; racket vx, vy
    class_path: lit_tennis.policy.FixedStatistics
    init_args:
      game: tennis
      mean: [-6, -1, 0, 0, 0, 1.5, 0, 0]
      scale: [4, 1, 20, 5, 6, 3, 20, 5]
  fill_frames: true
  actor_lr: 3e-3
  critic_lr: 5e-3
  lr_half_life: 4_000  # so that what is learnt stays learnt
  tau: 0.04
  action_penalty: 1e-2

data:
  task:
    class_path: lit_tennis.envs.Tennis
    init_args: {courts: 16}
  updates_per_frame: 0.0625  # one update for each step of the 16 courts
  batch_size: 256
  buffer_size: 2e6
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
