# TD3 on Tennis, with guidance, normalisation and shaping.
# It has the plainest loop: one court, one update a frame, one-step targets.
format_version: 4

model:
  algorithm:
    class_path: lit_tennis.learning.TD3
    init_args: {target_noise: 0.1, target_noise_clip: 0.3}
  network:
    class_path: lit_tennis.policy.MLP
    init_args: {hidden: [64, 64], activation: relu}
  wait_for_frames: true
  scale_rewards: false
  actor_lr: 2e-3
  critic_lr: 2e-3
  lr_half_life: 20_000
  weight_decay: 0.1
  tau: 0.04
  policy_delay: 2
  action_penalty: 1e-3
  climb_all_critics: false
  precondition: false

data:
  task:
    class_path: lit_tennis.envs.Tennis
    init_args: {courts: 1}
  steps_per_round: 1
  random_frames: 0
  random_hold: 1
  buffer_size: 500_000
  updates_per_frame: 1
  batch_size: 128
  recency: 0
  gamma: 0.97
  n_step: 1
  noise:
    class_path: lit_tennis.experience.Gaussian
    init_args: {scale: [0.13, 0.35]}  # move, jump
  noise_half_life: 10_000
  guidance:  # with noise, so that the critics also see what a worse action costs
    class_path: lit_tennis.experience.ScriptedGuidance
    init_args: {until_episode: 32, noise: 1.5}
  reward:  # T
    class_path: lit_tennis.experience.ScaledReward
    init_args: {scale: 10, fault_factor: 5}
  shaping:  # F
    class_path: lit_tennis.experience.BallTracking
    init_args: {weight: 0.3}

run:
  max_frames: 150_000
  stop_when_solved: true
  eval_every: 5_000
  eval_episodes: 32
  final_episodes: 100
