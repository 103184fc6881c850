"""Parts of the scripts that try wordtable under faults, on several hosts and on every architecture."""
