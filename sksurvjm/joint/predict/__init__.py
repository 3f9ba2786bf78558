"""What a joint model says of subjects at their landmarks."""
