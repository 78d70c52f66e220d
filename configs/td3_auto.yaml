# TD3 with one setting for every task.
format_version: 4

model:
  algorithm:
    class_path: lit_tennis.learning.TD3
