# Sends the agents' metrics to Prometheus (started with --web.enable-remote-write-receiver), Mimir or Thanos:
#   PROMETHEUS_URL=http://prometheus:9090/api/v1/write otelcol --config prometheus.yaml
# Add `--config traces.yaml` to forward traces too. Otherwise, set OTEL_TRACES_EXPORTER=none on the agents.
receivers:
  otlp:
    protocols:
      grpc: {endpoint: "${env:OTLP_ADDRESS:-127.0.0.1}:4317"}
      http: {endpoint: "${env:OTLP_ADDRESS:-127.0.0.1}:4318"}
processors:
  # Do not add a processor that attaches the sender's host or pod. A job's series would then change labels
  # whenever another agent takes over exporting it.
  memory_limiter: {check_interval: 1s, limit_mib: 512}
exporters:
  prometheus_remote_write:
    http: {endpoint: "${env:PROMETHEUS_URL:-http://127.0.0.1:9090/api/v1/write}"}
    # The scope labels include the agent's version, so every upgrade would start new series.
    disable_scope_info: true
    # If a processor added a resource attribute, all agents would write one target_info series, and
    # Prometheus would refuse the job metrics of each agent whose clock is behind.
    target_info: {enabled: false}
    # Without a queue or retries, a failed write is reported to the agent, which sends all its totals again. A
    # queue would only add stale samples.
    remote_write_queue: {enabled: false}
    retry_on_failure: {enabled: false}
service:
  pipelines:
    metrics: {receivers: [otlp], processors: [memory_limiter], exporters: [prometheus_remote_write]}
