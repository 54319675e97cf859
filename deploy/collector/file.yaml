# An OpenTelemetry Collector configuration that writes everything to a file, so you can see what the agent sends:
#   otelcol --config file.yaml
#   OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:4318 goodput agent --logs train.log
receivers:
  otlp:
    protocols:
      grpc: {endpoint: "127.0.0.1:4317"}
      http: {endpoint: "127.0.0.1:4318"}
exporters:
  file: {path: goodput-otlp.jsonl}
service:
  pipelines:
    metrics: {receivers: [otlp], exporters: [file]}
    traces: {receivers: [otlp], exporters: [file]}
