"""Text: normalization, edit distance, typos, n-grams and character patterns."""
