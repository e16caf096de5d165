"""What each file in tests/golden was made from. To cover something new, add a case here and run add_golden.py."""
