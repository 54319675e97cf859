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
        - {name: Step, type: integer, jsonPath: .status.currentStep}
        - {name: Interruptions, type: integer, jsonPath: .status.interruptionCount}
        - {name: Lost GPU-h, type: number, jsonPath: .status.lostGpuHours}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: GPUs, type: number, jsonPath: .status.gpus, priority: 1}
        - {name: Alerts, type: string, jsonPath: .status.alerts, priority: 1}
        - {name: Exporter, type: string, jsonPath: .status.exporter, priority: 1}
      schema:
        openAPIV3Schema:
          description: How much of a training job's time became progress. Only goodput's agents write it.
          type: object
          properties:
            digests:
              description: What the agents know of the job, in their own encoding.
              type: string
            status:
              description: The job's figures. They are written with the digests, so this is no subresource.
              type: object
              # Helm does not upgrade a definition, and later agents may say more.
              x-kubernetes-preserve-unknown-fields: true
              properties:
                id: {type: string, description: The goodput.job.id of its series.}
                job: {type: string, description: The job's name.}
                status: {type: string, description: "Queued, Initializing, Training, Stalled, PendingRestart, Succeeded or Failed."}
                catchingUp: {type: boolean, description: "True while the agent has not read all of the job's logs, so that the other fields are of an earlier moment."}
                goodput: {type: number, description: "Productive time over all time, from 0 to 1."}
                percent: {type: string, description: The same for people.}
                currentStep: {type: integer, description: The last step reported.}
                interruptionCount: {type: integer, description: How often an attempt has died.}
                gpus: {type: number, description: The GPUs of its latest attempt.}
                lostGpuHours: {type: number, description: GPU time that did not become progress.}
                alerts: {type: string, description: "Those that fire, with commas between."}
                exporter: {type: string, description: The node whose agent exports the job.}
                asOf: {type: string, format: date-time, description: When these figures were worked out.}
