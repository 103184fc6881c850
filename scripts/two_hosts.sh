#!/usr/bin/env bash
# Makes one table on two hosts, cuts one of them off for longer than worker.patience, and lets it back.
#
# The hosts are made on this machine, each with its own network, host name and process ids, and meet in an S3 server
# on a third network namespace. Nothing reaches beyond them. It needs root, iproute2, SeaweedFS's `weed`, and an
# environment with wordtable and its s3 extra on PATH.
set -euo pipefail
scripts=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d) net=wordtable-$$ PATIENCE=5
export AWS_ACCESS_KEY_ID=madeupkey AWS_SECRET_ACCESS_KEY=madeupsecret AWS_EC2_METADATA_DISABLED=true
export AWS_ENDPOINT_URL=http://10.77.0.1:8333 OMP_NUM_THREADS=1 HF_HUB_OFFLINE=1 no_proxy='*' NO_PROXY='*'

clean_up() {
    for name in hub 0 1; do
        ip netns pids "$net-$name" 2>/dev/null | xargs -r kill -9 2>/dev/null || true
        ip netns delete "$net-$name" 2>/dev/null || true
    done
    rm -rf "$work"
}
trap clean_up EXIT
on_hub() { ip netns exec "$net-hub" "$@"; }
wait_for() {
    for _ in $(seq 600); do "$@" && return; sleep 0.2; done
    echo "FAILED: waited in vain for: $*" && tail -n 20 "$work"/*.log && exit 1
}

ip netns add "$net-hub"
on_hub ip link set lo up
on_hub ip link add switch type bridge
on_hub ip address add 10.77.0.1/24 dev switch
on_hub ip link set switch up
for host in 0 1; do
    ip netns add "$net-$host"
    on_hub ip link add "port$host" type veth peer name eth0 netns "$net-$host"
    on_hub ip link set "port$host" master switch up
    ip -n "$net-$host" address add "10.77.0.1$host/24" dev eth0
    ip -n "$net-$host" link set eth0 up
    ip -n "$net-$host" link set lo up
done

cd "$work"
S3_ADDRESS=10.77.0.1 on_hub "$scripts/s3_server.sh" "$work/objects" 2>s3.log &
disown
PYTHONPATH=$scripts python - <<'END'
from pathlib import Path
from trials.fixtures import make_model, make_text, write_text
make_model(Path("model"))
write_text(Path("corpus.txt"), make_text(1_500_000))
END
wait_for on_hub bash -c 'exec 2>/dev/null 3<>/dev/tcp/10.77.0.1/8333'
on_hub python -c 'import s3fs; s3fs.S3FileSystem().mkdir("tables")'
printf '10.77.0.10 host0\n10.77.0.11 host1\n127.0.0.1 localhost\n' >hosts

job=(corpus.path=corpus.txt model.name=model model.precision=fp32 output.shard_bytes=10000 "worker.patience=$PATIENCE")
pids=()
for host in 0 1; do
    ip netns exec "$net-$host" unshare --uts --pid --mount --fork --mount-proc \
        sh -c "hostname host$host && mount --bind hosts /etc/hosts"' && exec "$@"' sh \
        accelerate launch --multi_gpu --num_machines 2 --num_processes 2 --machine_rank "$host" \
        --main_process_ip 10.77.0.10 --main_process_port 29500 \
        -m wordtable "${job[@]}" output.dir=s3://tables/two >"host$host.log" 2>&1 &
    pids+=($!)
done

wait_for grep -qs "Expect about" host1.log
sleep 1
on_hub ip link set port1 nomaster
echo "host1 is cut off."
wait_for grep -qs "Finished:" host0.log
sleep "$PATIENCE"
on_hub ip link set port1 master switch
echo "host0 has finished the table alone, and host1 is back."
for host in 0 1; do
    wait "${pids[host]}" || { echo "FAILED: host$host ended with $?." && tail -n 20 "host$host.log" && exit 1; }
    grep -h "Finished:" "host$host.log"
done

wordtable "${job[@]}" output.dir=alone >/dev/null 2>&1
on_hub wordtable stage=verify output.dir=s3://tables/two
on_hub python -c 'from wordtable import open_table as o; assert o("s3://tables/two").rows().equals(o("alone").rows())'
echo "Both hosts ended with status 0, and the table equals that of one undisturbed process."
