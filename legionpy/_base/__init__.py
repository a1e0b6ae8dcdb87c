"""What every layer may use: errors, text, JSON, limits and the runtime."""
