#!/bin/sh
# Runs a command beside a SLURM cluster of one node, as root: sh one_node_slurm.sh COMMAND...
# The cluster has a network of its own with loopback alone, and its own key, settings and state.
# It uses no cgroup, and its processes end with the command.
set -eu
if [ "${1:-}" != --inside ]; then
    folder=$(mktemp -d)
    trap 'rm -rf "$folder"' EXIT
    unshare --net --pid --fork --mount-proc --kill-child sh "$0" --inside "$folder" "$@"
    exit
fi
folder=$2 node=$(hostname -s)
shift 2
ip link set lo up
ip address add 127.0.0.2/8 dev lo # getaddrinfo offers IPv4 only where 127.0.0.1 is not alone
chmod 755 "$folder"
mkdir "$folder/state" "$folder/spool"

mungekey --create --keyfile "$folder/munge.key"
munged --force --key-file "$folder/munge.key" --socket "$folder/munge.socket" \
    --pid-file "$folder/munge.pid" --log-file "$folder/munge.log" --seed-file "$folder/munge.seed"

export SLURM_CONF="$folder/slurm.conf" RUNNER_TEST_SLURM=1
cat > "$SLURM_CONF" << END
ClusterName=test
SlurmctldHost=$node(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$folder/munge.socket,cred_expire=10
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
SlurmctldLogFile=$folder/slurmctld.log
SlurmdLogFile=$folder/slurmd.log
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=2000
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
MaxArraySize=3
NodeName=$node NodeAddr=127.0.0.1 CPUs=2 RealMemory=4000
PartitionName=main Nodes=ALL Default=YES State=UP
END
slurmctld
slurmd
for _ in $(seq 60); do
    if [ "$(sinfo --noheader --format %T)" = idle ]; then
        "$@"
        exit
    fi
    sleep 1
done
tail -n 20 "$folder"/*.log >&2
exit 1
