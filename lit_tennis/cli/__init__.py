"""What the commands share: arguments to a config, and errors to messages."""
