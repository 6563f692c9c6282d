"""Search spaces: the parameter types, the schedule families and the presets."""
