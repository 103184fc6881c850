"""The tokenizer's pieces, aligned with words and arranged into windows and batches."""
