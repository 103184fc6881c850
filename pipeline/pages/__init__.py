"""The HTML pages that stages write. Each is one file that needs no other."""
