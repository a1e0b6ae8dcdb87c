"""Saves a worker's variables as bytes that only another worker reads, and brings them back."""
