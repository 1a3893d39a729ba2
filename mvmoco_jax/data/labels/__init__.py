"""Labels that do not come from folders: from a file of the user's, or from an array."""
