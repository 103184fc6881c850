# @package _global_
# Embeds the usages of a DWUG data set. The second command ranks its words by how they differ between its periods:
#   wordtable +experiment=dwug 'corpus.path=dwug_en/data/*/uses.csv' output.dir=out/dwug
#   wordtable stage=compare table.path=out/dwug compare.key=lemma compare.by=grouping output.dir=out/dwug-ranking
defaults:
  - override /model: bert

model:
  precision: fp32  # in bf16, two words with nearly the same score may change places
corpus:
  quoted: false
  text_column: context
  id_column: identifier
  spans_column: indexes_target_token
  keep_columns: [lemma, grouping]
output:
  context_chars: 200
