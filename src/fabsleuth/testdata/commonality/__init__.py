"""What low lots and wafers have in common."""
