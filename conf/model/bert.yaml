# English, in lower case. Layer 5 suits studies of how words change.
name: google-bert/bert-base-uncased
layers: [5]
prefix: null
prompts: null
bos: null
