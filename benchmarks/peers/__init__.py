"""What howdeep is raced against."""
