"""Tables, their fields and keys, and the stores that hold their rows."""
