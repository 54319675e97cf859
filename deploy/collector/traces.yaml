# Sends the agents' spans to Tempo, Jaeger or any other back end that takes OTLP over gRPC:
#   TRACES_URL=https://tempo:4317 otelcol --config traces.yaml
# Add `--config prometheus.yaml` to forward metrics too. Otherwise, set OTEL_METRICS_EXPORTER=none on the agents.
receivers:
  otlp:
    protocols:
      grpc: {endpoint: "${env:OTLP_ADDRESS:-127.0.0.1}:4317"}
      http: {endpoint: "${env:OTLP_ADDRESS:-127.0.0.1}:4318"}
processors:
  memory_limiter: {check_interval: 1s, limit_mib: 512}
exporters:
  otlp_grpc:
    endpoint: ${env:TRACES_URL}
    tls: {insecure: "${env:TRACES_PLAINTEXT:-false}"}
    # An agent keeps each span until the Collector accepts it. With a queue, the Collector would accept spans
    # before delivering them, and lose them if it restarted.
    sending_queue: {enabled: false}
    retry_on_failure: {enabled: false}
service:
  pipelines:
    traces: {receivers: [otlp], processors: [memory_limiter], exporters: [otlp_grpc]}
