#!/usr/bin/env bash
# Sets everything up, embeds examples/sample.txt and shows some rows.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/setup.sh
.venv/bin/wordtable corpus.path=examples/sample.txt output.dir=out/sample
.venv/bin/python - <<'PYTHON'
import wordtable

rows = wordtable.open_table("out/sample").rows().to_pandas().query("doc_index == 2").drop(columns="doc_index")
rows["embedding"] = [f"[{first:.3f}, {second:.3f}, ...]" for first, second, *_ in rows["embedding"]]
print("", rows.to_string(index=False), sep="\n")
PYTHON
