"""The files in a table's folder through which workers cooperate. docs/protocol.md describes them."""
