"""Spreading tasks over several workers: child processes, or Ray actors."""
