"""The one step that decides how each file of a corpus is read. Start at `decide.py`."""
