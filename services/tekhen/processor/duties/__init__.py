"""What an owner does besides running workflows."""
