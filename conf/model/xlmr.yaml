# 100 languages, with few unknown words. Layer 8 aligns words best.
name: FacebookAI/xlm-roberta-base
layers: [8]
prefix: null
bos: false
