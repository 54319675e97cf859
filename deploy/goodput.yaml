# An example configuration file: goodput agent --config goodput.yaml
# Each key is a flag from `goodput agent --help`. The keys that are set here show their defaults.
logs: [/var/log/pods]
listen: 127.0.0.1:9477
job-timeout: 24h
keep-finished: 14d

# state-dir: /var/lib/goodput
# no-state: true
# token-file: /etc/goodput/token
# tls-cert: /etc/goodput/tls.crt
# tls-key: /etc/goodput/tls.key
# gpu-price: {H100: 2.5, A100: 1.2}
# peak-tflops: {V100: 125}
# deadline: {startup: 1h, restore: 1h, save: 30m, evaluation: 2h}
# slurm: true
# journal: [train.service]
# profiles: /etc/goodput/profiles
# node-name: gpu-17
# tag: {cluster: east}
