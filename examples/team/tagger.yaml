defaults:
  - corpus: ner
  - _self_

vars:
  root: out
  version: v1
model:
  layers: 6
output:
  dir: ${vars.root}/tagger-${vars.version}/layer${model.layers}
