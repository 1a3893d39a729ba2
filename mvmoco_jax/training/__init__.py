"""What surrounds the step: preparing a run, compiling it, and the loop."""
