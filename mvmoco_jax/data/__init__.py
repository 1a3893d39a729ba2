"""Where images come from, with a file for each source, and how they reach the step."""
