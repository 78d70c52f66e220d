#!/usr/bin/env bash
# Two torchrun nodes, each in a network namespace of its own. One is killed, and the other must fail.
# Then both resume, and must solve Tennis. It needs root and iproute2, and lit-tennis on the PATH.
set -euo pipefail
cd "$(mktemp -d)"
net=lit-tennis-$$

stop() { ip netns pids "$net-$1" | xargs --no-run-if-empty kill -KILL; }
trap 'for rank in 0 1; do stop $rank; ip netns delete "$net-$rank"; done' EXIT
for rank in 0 1; do ip netns add "$net-$rank"; done
ip link add wire netns "$net-0" type veth peer name wire netns "$net-1"
for rank in 0 1; do
    ip -n "$net-$rank" address add "10.0.0.$((rank + 1))/24" dev wire
    ip -n "$net-$rank" link set wire up
    ip -n "$net-$rank" link set lo up
done

node() {
    local rank=$1
    shift
    GLOO_SOCKET_IFNAME=wire ip netns exec "$net-$rank" \
        torchrun --nnodes 2 --node-rank "$rank" --master-addr 10.0.0.1 --master-port 29500 \
        -m lit_tennis.fit --trainer.num_nodes 2 --trainer.strategy ddp "$@" >"node$rank.log" 2>&1
}

options=(--config d4pg --seed_everything 201 --run.checkpoint_every 10000 --run.max_frames 4e5 --run.stop_when_solved true)
node 1 "${options[@]}" &
node 0 "${options[@]}" &
first=$!
until compgen -G 'mlruns/artifacts/*/artifacts/last.ckpt' >/dev/null; do kill -0 $first; sleep 0.2; done
stop 1
SECONDS=0
if wait $first; then echo "node 0 did not fail" >&2; exit 1; fi
echo "Node 0 failed $SECONDS s after node 1 was killed:"
grep -m 1 'error: ' node0.log

node 1 --resume latest &
node 0 --resume latest
wait $!
grep -A 1 'Solved after' node0.log
