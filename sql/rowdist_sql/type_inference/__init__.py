"""Column types: `parsing` infers them from text, and `semantic` infers what they represent."""
