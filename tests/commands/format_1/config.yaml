# The run that wrote last.ckpt, in checkpoint format 1. Never regenerate it: later releases must open this very file.
trainer: {accelerator: cpu}
model:
  network: {class_path: lit_tennis.policy.MLP, init_args: {hidden: [4]}}
  normalise: {class_path: lit_tennis.policy.RunningStatistics}
data:
  task: {class_path: lit_tennis.envs.Tennis, init_args: {courts: 2}}
  priorities: {class_path: lit_tennis.experience.Priorities}
  random_frames: 32
  batch_size: 8
run: {max_frames: 64, eval_episodes: 2, final_episodes: 0}
