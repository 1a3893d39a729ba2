"""The two ways in which a training set reaches the step."""
