# English. It was trained with a prompt before every input, and its files do not name them.
name: intfloat/e5-small-v2
prefix: null
prompts:
  default: "query: "
  query: "query: "
  document: "passage: "
layers: [-1]
bos: null
