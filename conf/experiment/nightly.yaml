# @package _global_
# Keeps one table in step with a folder that gets new files:
#   wordtable +experiment=nightly corpus.path=incoming output.dir=out/news
corpus:
  max_bad_records: 100  # one broken line does not cost a night. Each is reported
  max_bad_files: 2  # nor does a file that is still being copied. The next run tries it again
output:
  update: append
  dtype: float16
