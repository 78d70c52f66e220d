seed_everything: 0
trainer:
  accelerator: cpu
  strategy: auto
  devices: 1
  num_nodes: 1
  logger: false
  fast_dev_run: false
  max_epochs: -1
  max_steps: -1
  overfit_batches: 0.0
  val_check_interval: 5
  check_val_every_n_epoch: 1
  enable_checkpointing: false
  enable_model_summary: false
  accumulate_grad_batches: 1
  inference_mode: true
  use_distributed_sampler: true
  detect_anomaly: false
  barebones: false
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  enable_autolog_hparams: true
model:
  algorithm:
    class_path: lit_tennis.learning.D4PG
    init_args:
      v_min: -0.1
      v_max: 0.4
      atoms: 8
      critics: 1
      target_noise: 0.0
      target_noise_clip: 0.3
  network:
    class_path: lit_tennis.policy.MLP
    init_args:
      hidden:
      - 8
      layer_norm: true
      change_gains:
      - 1.0
      - 1.0
      - 0.0
      - 0.0
      - 6.0
      - 4.0
      - 0.0
      - 0.0
  normalise:
    class_path: lit_tennis.policy.FixedStatistics
    init_args:
      mean:
      - -6.0
      - -1.0
      - 0.0
      - 0.0
      - 0.0
      - 1.5
      - 0.0
      - 0.0
      scale:
      - 4.0
      - 1.0
      - 20.0
      - 5.0
      - 6.0
      - 3.0
      - 20.0
      - 5.0
  actor_lr: 0.004
  critic_lr: 0.006
  tau: 0.04
  policy_delay: 2
  action_penalty: 0.001
  lr_half_life: 3000
  weight_decay: 0.0
  wait_for_frames: false
  fill_frames: true
  cuda_graphs: false
data:
  task:
    class_path: lit_tennis.envs.Tennis
    init_args:
      courts: 2
      solved_score: 0.5
  steps_per_round: 8
  random_frames: 32
  updates_per_frame: 0.25
  updates_per_episode: 0.0
  batch_size: 8
  buffer_size: 2000000
  gamma: 0.98
  n_step: 3
  noise:
    class_path: lit_tennis.experience.Gaussian
    init_args:
      scale:
      - 0.18
      - 0.3
  reward:
    class_path: lit_tennis.experience.GroundedReward
    init_args:
      scale: 1.0
      fault_factor: 8.0
      air_cost: 0.001
  priorities:
    class_path: lit_tennis.experience.Priorities
    init_args:
      alpha: 0.6
      beta: 0.4
      anneal_updates: 20000
      floor: 0.001
  actors: 1
  asynchronous: false
  last_actor_noise: 0.5
run:
  name: released
  experiment: lit-tennis
  stop_when_solved: false
  eval_every: 32
  eval_episodes: 2
  final_episodes: 0
  log_every: 2000
  checkpoint_every: 100000
  threads: 1
  max_frames: 96
