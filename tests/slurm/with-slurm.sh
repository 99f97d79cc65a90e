#!/usr/bin/env bash
# Run a command while a one-node Slurm is up: tests/slurm/with-slurm.sh pytest tests/slurm
#
# Needs root, and Debian's slurmd, slurmctld, slurm-client, munge and iproute2. The cluster and the command
# share a network namespace that holds nothing but loopback, so install the toolchain first (`bglm setup`).
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

if [ "${1:-}" != --inside ]; then
    [ "$(id -u)" = 0 ] || { echo "$0: Slurm's daemons need root" >&2; exit 1; }
    for program in slurmctld slurmd sbatch munged ip unshare; do
        command -v $program >/dev/null || { echo "$0: $program is not installed" >&2; exit 1; }
    done
    exec unshare --net --uts "$0" --inside "$@"
fi
shift
hostname localhost
ip link set lo up
ip address add 127.0.0.2/8 dev lo # glibc resolves no name for Slurm while 127.0.0.1 is the only address

state=$(mktemp -d)
daemons=()
finish() {
    scancel --user root --full --signal KILL 2>/dev/null || true
    kill "${daemons[@]}" 2>/dev/null || true
    wait
    rm -rf "$state"
}
trap finish EXIT
chmod 755 "$state"
mkdir "$state/controller" "$state/node"
(umask 077 && head -c 128 /dev/urandom >"$state/munge.key")

export SLURM_CONF=$state/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$state/munge.socket,cred_expire=5
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/node
SlurmctldPidFile=$state/controller.pid
SlurmdPidFile=$state/node.pid
SlurmctldLogFile=$state/controller.log
SlurmdLogFile=$state/node.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
SlurmdParameters=config_overrides
KillWait=2
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=4000
PartitionName=main Nodes=localhost Default=YES MaxTime=60 State=UP
CONF

munged --foreground --force --key-file "$state/munge.key" --socket "$state/munge.socket" \
    --pid-file "$state/munge.pid" --seed-file "$state/munge.seed" 2>"$state/munge.log" &
daemons+=($!)
for _ in $(seq 50); do [ -S "$state/munge.socket" ] || sleep 0.1; done
slurmctld -D 2>/dev/null &
daemons+=($!)
slurmd -D -N localhost 2>/dev/null &
daemons+=($!)

for _ in $(seq 60); do
    if [ "$(sinfo --noheader --format %t 2>/dev/null)" = idle ]; then
        BGLM_TEST_SLURM=1 "$@"
        exit
    fi
    sleep 0.5
done
echo "$0: Slurm did not start" >&2
tail "$state"/*.log >&2
exit 1
