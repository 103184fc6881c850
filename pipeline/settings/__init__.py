"""Every config key, declared once with its meaning and range."""
