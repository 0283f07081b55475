"""Safe change: waves that halt, and the brake on mass removal."""
