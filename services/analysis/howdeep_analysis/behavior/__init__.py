"""What people did: accuracy, d' and reaction times."""
