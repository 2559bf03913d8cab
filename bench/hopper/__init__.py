"""The parts of h100.py."""
