# English. It was trained with this text before every input.
name: intfloat/e5-small-v2
prefix: "query: "
layers: [-1]
bos: null
