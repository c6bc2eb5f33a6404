"""What a device recorded, joined to the host's launches."""
