"""What a running process needs: signals, log lines, progress bars and threads."""
