# English and causal, so it gives surprisal. Layers 4 to 8 tell parts of speech better than the last does.
name: openai-community/gpt2
bos: true
layers: [6]
prefix: null
prompts: null
