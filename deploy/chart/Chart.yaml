apiVersion: v2
name: goodput
description: Measures how much of each training job's time became progress, from the logs it already writes
type: application
# Both versions must equal the version in Cargo.toml.
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [goodput, gpu, training, opentelemetry, monitoring]
annotations:
  artifacthub.io/license: Apache-2.0
