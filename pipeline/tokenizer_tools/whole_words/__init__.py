"""Making listed words single pieces, and measuring the effect."""
