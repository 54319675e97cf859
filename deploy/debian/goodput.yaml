# Each key is a flag from `goodput agent --help`. To apply a change, run: systemctl restart goodput
state-dir: /var/lib/goodput
token-file: /etc/goodput/token

# The logs to follow. If none of these keys is set, the agent follows /var/log/pods.
# The service has a private /tmp, so it cannot read logs there.
# slurm: true
# journal: [train.service]
# logs: [/var/lib/docker/containers]
