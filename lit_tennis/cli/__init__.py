"""What the commands share: parsing, presets, and turning errors into messages."""
