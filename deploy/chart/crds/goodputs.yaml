apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: goodputs.goodput.dev
spec:
  group: goodput.dev
  scope: Namespaced
  names: {kind: Goodput, singular: goodput, plural: goodputs}
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Job, type: string, jsonPath: .status.job}
        - {name: Status, type: string, jsonPath: .status.status}
        - {name: Goodput, type: string, jsonPath: .status.percent}
        - {name: Confidence, type: string, jsonPath: .status.confidence}
        - {name: Step, type: integer, jsonPath: .status.currentStep}
        - {name: Interruptions, type: integer, jsonPath: .status.interruptionCount}
        - {name: Lost GPU-h, type: number, jsonPath: .status.lostGpuHours}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: GPUs, type: number, jsonPath: .status.gpus, priority: 1}
        - {name: Alerts, type: string, jsonPath: .status.alerts, priority: 1}
        - {name: Exporter, type: string, jsonPath: .status.exporter, priority: 1}
        - {name: Estimate reason, type: string, jsonPath: .status.estimateReason, priority: 1}
      schema:
        openAPIV3Schema:
          description: How much of a training job's time became progress. goodput's agents maintain this object, so do not edit it.
          type: object
          properties:
            digests:
              description: The job's events in a compact internal encoding, through which agents on different nodes share the job.
              type: string
            status:
              description: A summary of the job. Agents write it in the same update as the digests, so it is not a status subresource.
              type: object
              # Helm never upgrades a CRD, so the schema must accept fields that newer agents add.
              x-kubernetes-preserve-unknown-fields: true
              properties:
                id: {type: string, description: The value of the goodput.job.id attribute on the job's metrics.}
                job: {type: string, description: The job's name.}
                status: {type: string, description: "Queued, Initializing, Training, Stalled, PendingRestart, Succeeded or Failed."}
                catchingUp: {type: boolean, description: "True while the agent is still reading the job's logs. The other fields then describe an earlier moment."}
                goodput: {type: number, description: "Productive time divided by total time, from 0 to 1."}
                percent: {type: string, description: "The goodput formatted as a percentage, after a ~ if it is an estimate."}
                confidence: {type: string, description: "measured if the log shows what the goodput needs, and otherwise estimated."}
                estimateReason: {type: string, description: "The main reason why the goodput is an estimate, and its remedy."}
                currentStep: {type: integer, description: The latest step that the job logged.}
                interruptionCount: {type: integer, description: The number of times that the job has been interrupted.}
                gpus: {type: number, description: The number of GPUs in the job's latest attempt.}
                lostGpuHours: {type: number, description: The GPU-hours that did not become training progress.}
                alerts: {type: string, description: "The job's active alerts, separated by commas."}
                exporter: {type: string, description: The node whose agent exports the job's metrics and traces.}
                asOf: {type: string, format: date-time, description: The time at which this summary was computed.}
