"""What the product does. Commands, pages and tasks are thin callers of these."""
