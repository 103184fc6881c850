# @package _global_
# A table for each of two layers and two poolings:
#   wordtable +experiment=layer_sweep corpus.path=examples/sample.txt
# Folders are named after the settings, not the time, so that the same command finishes an interrupted sweep.

output:
  dir: ${hydra:sweep.dir}/layer${model.layers[0]}-${pooling}

hydra:
  mode: MULTIRUN
  sweep:
    dir: out/layer_sweep
    subdir: .
  sweeper:
    params:
      model.layers: "[3],[6]"
      pooling: mean,first
