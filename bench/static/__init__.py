"""What static_figures.py is made of."""
