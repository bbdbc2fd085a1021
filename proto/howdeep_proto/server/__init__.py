"""What every HTTP service has."""
