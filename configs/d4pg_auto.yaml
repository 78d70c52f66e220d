# D4PG with one setting for every task.
# These are the defaults, so there is nothing to state. `lit-tennis fit --print_config` shows them.
format_version: 4
