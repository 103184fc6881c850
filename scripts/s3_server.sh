#!/bin/bash
# Runs an S3 server on 127.0.0.1 until it is stopped, to try wordtable against. It is SeaweedFS, whose `weed`
# must be on PATH (conda-forge calls the package seaweedfs).
#
#   AWS_ACCESS_KEY_ID=... AWS_SECRET_ACCESS_KEY=... scripts/s3_server.sh FOLDER [PORT]
#
# The keys are any that you make up. FOLDER holds the objects. S3 answers on PORT, by default 8333, and the server
# uses the seven ports after it for itself. S3_ADDRESS gives S3 another address to listen on.
set -euo pipefail

folder=${1:?give a folder for the objects}
port=${2:-8333}
: "${AWS_ACCESS_KEY_ID:?make up a key}" "${AWS_SECRET_ACCESS_KEY:?make up a secret}"
if ! command -v weed > /dev/null; then
    echo "weed is not on PATH. Install SeaweedFS, as in: micromamba install -c conda-forge seaweedfs" >&2
    exit 1
fi

mkdir -p "$folder"
cd "$folder"
# weed takes its one account from the two variables.
exec weed server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 \
    -s3 -s3.ip.bind="${S3_ADDRESS:-127.0.0.1}" -s3.port="$port" -s3.port.grpc=$((port + 1)) -s3.port.iceberg=0 \
    -master.port=$((port + 2)) -master.port.grpc=$((port + 3)) -master.telemetry=false \
    -master.electionTimeout=1s -master.volumeSizeLimitMB=256 \
    -volume.port=$((port + 4)) -volume.port.grpc=$((port + 5)) -volume.max=100 -volume.preStopSeconds=0 \
    -filer.port=$((port + 6)) -filer.port.grpc=$((port + 7))
