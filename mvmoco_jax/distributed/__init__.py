"""The devices as one mesh, and the hosts that they belong to."""
