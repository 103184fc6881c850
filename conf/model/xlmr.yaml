# 100 languages, with few unknown words. Layers 7 and 8 align words best.
name: FacebookAI/xlm-roberta-base
layers: [8]
prefix: null
prompts: null
bos: null
