# English; small, and trained for similarity. It is the default.
name: sentence-transformers/all-MiniLM-L6-v2
layers: [-1]
prefix: null
prompts: null
bos: null
