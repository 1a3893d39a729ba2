"""Jobs that an encoder finishes: searching, auditing and predicting."""
