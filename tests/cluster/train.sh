#!/bin/sh
# One of the two ranks of a simulated Megatron-LM job. Rank 0 logs the checkpoints and rank 1 logs the
# steps. Named pipes connect the ranks, so when one dies the other fails too. Both record what really
# happened in /shared/truth, timed by the machine's uptime and not by the logs' clock.
set -eu
cd /shared
rank=$JOB_COMPLETION_INDEX step=0

record() {
  read -r now _ </proc/uptime
  echo "$now $rank $1 $step" >>truth
}

lose_peer() {
  echo "[rank$rank]: RuntimeError: Connection closed by peer" >&2
  exit 1
}

# barrier ACTION: waits for the other rank, and sets $next on both ranks to the action of rank 1.
barrier() {
  if [ "$rank" = 1 ]; then
    echo "$1" >&3 || lose_peer
    read -r next <&4 || lose_peer
  else
    read -r next <&4 || lose_peer
    echo "$next" >&3 || lose_peer
  fi
}

# print_on_rank RANK LINE
print_on_rank() { [ "$rank" != "$1" ] || echo "$2"; }

trap '' PIPE
trap 'exit 143' TERM
trap 'record exit' EXIT
record start
echo "rank $rank is starting"
print_on_rank 0 "using world size: 8, data-parallel size: 8"
sleep 3
if [ "$rank" = 1 ]; then exec 3>to0 4<to1; else exec 4<to0 3>to1; fi
if [ -e checkpoint ]; then
  sleep 1
  step=$(cat checkpoint)
  print_on_rank 0 "  successfully loaded checkpoint from /shared at iteration $step"
fi
barrier train
print_on_rank 0 "[before the start of training step]"
record train

while [ "$next" = train ]; do
  sleep 1
  if [ -e finish ]; then barrier finish; else barrier train; fi
  step=$((step + 1))
  print_on_rank 1 " iteration $step/ 9000 | elapsed time per iteration (ms): 1000.0 | lm loss: 2.0E+00 |"
  record step
  if [ $((step % 15)) = 0 ]; then
    if [ "$rank" = 0 ]; then
      echo "saving checkpoint at iteration $step to /shared"
      sleep 2
      echo "$step" >checkpoint
      echo "  successfully saved checkpoint from iteration $step to /shared"
    fi
    barrier "$next"
    record saved
  fi
done
print_on_rank 0 "[after training is done]"
