"""What earlier releases wrote, and this one only reads."""
