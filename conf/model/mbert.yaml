# 104 languages. Layer 8 aligns words best, and spares a third of the work.
name: google-bert/bert-base-multilingual-cased
layers: [8]
prefix: null
prompts: null
bos: null
