"""Messages to a Receipt, for each kind of broker."""
