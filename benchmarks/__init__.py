"""Races against peers, and simulations. Run each as `python -m benchmarks.<name>`."""
