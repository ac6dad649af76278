"""Carrying out tasks with one loaded model."""
