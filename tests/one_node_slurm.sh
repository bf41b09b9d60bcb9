#!/bin/sh
# A one-node SLURM for tests, as root (Debian's slurm-wlm and munge). Config, state and logs stay in DIR.
#   one_node_slurm.sh start DIR; export SLURM_CONF=DIR/slurm.conf; ...; one_node_slurm.sh stop DIR
# Jobs in the partition `urgent` pre-empt those in `main`, which SLURM requeues, and those in
# `warned`, which it signals and later cancels. There is no accounting (sacct).
# There are no cgroups either, so a process that outlives its parent escapes its job.
# CPUS (8), GPUS (0; they are fake), PORT (16817) and NODE_PORT (the next one) may be set.
set -eu
case "$#:${1-}" in 2:start | 2:stop) ;; *) echo "usage: $0 start|stop DIR" >&2; exit 2 ;; esac
dir=$(realpath -m "$2") host=$(hostname -s) gpus=${GPUS:-0} port=${PORT:-16817}
export SLURM_CONF="$dir/slurm.conf" PATH="$PATH:/usr/sbin"

# A stale pid file may name another process, but only ours have DIR in their arguments.
ours() { grep -qsF "$dir/" "/proc/$(cat "$dir/$1.pid" 2>/dev/null || echo none)/cmdline"; }
gone() { ! ours "$1"; }
idle() { [ "$(sinfo -h -p main -o %t 2>/dev/null)" = idle ]; }
empty() { [ -z "$(squeue -h 2>/dev/null)" ]; }
await() { for _ in $(seq 60); do "$@" && return; sleep 1; done; echo "Timed out: $*; see $dir" >&2; return 1; }

if [ "$1" = stop ]; then
    if ours slurmctld; then squeue -h -o %F | sort -u | xargs -r scancel || :; await empty || :; fi
    for daemon in slurmd slurmctld munged; do
        if ours $daemon; then kill "$(cat "$dir/$daemon.pid")"; await gone $daemon; fi
    done
    exit
fi

for daemon in slurmd slurmctld munged; do
    if ours $daemon; then echo "$daemon already runs in $dir" >&2; exit 1; fi
done
# The daemons listen on the host name's address, which must be the loopback.
if ! getent ahostsv4 "$(hostname)" | head -1 | grep -q '^127\.0\.0\.1 '; then
    echo "The host name does not resolve to 127.0.0.1." >&2; exit 1
fi
mkdir -p "$dir/state" "$dir/spool"
[ -f "$dir/munge.key" ] || mungekey --create --keyfile "$dir/munge.key"
: >"$dir/gres.conf"
for n in $(seq "$gpus"); do ln -sf /dev/null "$dir/gpu$n"; echo "Name=gpu File=$dir/gpu$n" >>"$dir/gres.conf"; done
cat >"$SLURM_CONF" <<CONF
ClusterName=one
SlurmctldHost=$host(127.0.0.1)
SlurmctldPort=$port
SlurmdPort=${NODE_PORT:-$((port + 1))}
AuthInfo=socket=$dir/munge.socket,cred_expire=10
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool
SlurmctldPidFile=$dir/slurmctld.pid
SlurmdPidFile=$dir/slurmd.pid
SlurmctldLogFile=$dir/slurmctld.log
SlurmdLogFile=$dir/slurmd.log
JobCompType=jobcomp/filetxt
JobCompLoc=$dir/jobs.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=5
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
ReturnToService=2
GresTypes=gpu
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
NodeName=localhost NodeHostname=$host NodeAddr=127.0.0.1 CPUs=${CPUS:-8} RealMemory=8000 Gres=gpu:$gpus
PartitionName=main Nodes=localhost Default=YES PriorityTier=1
PartitionName=warned Nodes=localhost PriorityTier=1 PreemptMode=CANCEL GraceTime=120
PartitionName=urgent Nodes=localhost PriorityTier=2
CONF
munged --force --key-file "$dir/munge.key" --socket "$dir/munge.socket" \
    --pid-file "$dir/munged.pid" --log-file "$dir/munged.log" --seed-file "$dir/munge.seed"
slurmctld -c -f "$SLURM_CONF"
slurmd -c -N localhost -f "$SLURM_CONF"
await idle
echo "export SLURM_CONF=$SLURM_CONF"
