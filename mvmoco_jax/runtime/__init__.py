"""What surrounds the step: devices, files, signals and the terminal."""
