"""Local and remote folders, atomic writes, and the guard on an output folder."""
