"""The Python interface, which needs neither DVC nor a checkout."""
