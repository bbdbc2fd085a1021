"""What the client and the services send each other."""
