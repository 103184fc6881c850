# English and causal, so it gives surprisal. The last layer serves the next piece more than the word itself.
name: openai-community/gpt2
bos: true
layers: [6]
prefix: null
