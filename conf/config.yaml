# The keys and their defaults come from pipeline/settings, which the entry point registers as `settings`.
defaults:
  - settings
  - model: null
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

# A run writes nothing outside output.dir and stays in the folder where it was started.
hydra:
  output_subdir: null
  run:
    dir: .
  job:
    name: wordtable
    chdir: false
    config:
      override_dirname:
        exclude_keys: [output.dir]  # so that output.dir can contain ${hydra:job.override_dirname}
