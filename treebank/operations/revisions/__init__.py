"""Write revisions, and apply the rules that decide a sentence's state."""
