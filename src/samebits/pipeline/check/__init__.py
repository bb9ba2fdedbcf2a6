"""The first stage, which refuses a wrong setting before any long one starts."""
