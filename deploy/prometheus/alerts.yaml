# Route `critical` to a pager. docs/dashboards.md lists these, and GoodputNodeKeepsFailing needs recording.yaml.
#
# A job's alert outlasts a takeover: it looks back over the gap, and drops the labels that name a scraped agent.
groups:
  - name: goodput-job-alerts
    rules:
      - alert: GoodputLargeJobHung
        expr: |
          max without (instance, job, pod, node, container, endpoint) (last_over_time(goodput_job_gpus[4m])) >= 512
          and max without (goodput_alert, instance, job, pod, node, container, endpoint) (
            last_over_time(goodput_job_alert{goodput_alert="stalled"}[4m])
          ) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.goodput_job_name }} hangs on {{ $value }} GPUs"
          description: "Job {{ $labels.goodput_job_id }} in {{ $labels.k8s_namespace_name }} has been stalled for over 5 minutes. Look for a GPU that differs from the rest, or restart the job."
      - alert: GoodputJobHung
        expr: |
          max without (goodput_alert, instance, job, pod, node, container, endpoint) (
            last_over_time(goodput_job_alert{goodput_alert="stalled"}[4m])
          ) == 1
          unless max without (instance, job, pod, node, container, endpoint) (last_over_time(goodput_job_gpus[4m])) >= 512
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.goodput_job_name }} hangs"
          description: "Job {{ $labels.goodput_job_id }} in {{ $labels.k8s_namespace_name }}, which is small or of unknown size, has been stalled for over 15 minutes."
      - alert: GoodputJobInTrouble
        expr: |
          max without (instance, job, pod, node, container, endpoint) (
            last_over_time(goodput_job_alert{goodput_alert!="stalled"}[4m])
          ) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.goodput_job_name }}: {{ $labels.goodput_alert }}"
          description: "Job {{ $labels.goodput_job_id }} in {{ $labels.k8s_namespace_name }} has had this alert for 15 minutes. Its alertDetails in /api/v1/jobs have the evidence."

  - name: goodput-node-alerts
    rules:
      # Other reasons, such as oom, follow the job wherever it runs.
      - alert: GoodputNodeKeepsFailing
        expr: |
          sum by (cluster, goodput_node) (
            sum_over_time(goodput:interruptions:delta{goodput_node!="", goodput_reason=~"hardware|network|hang"}[1d])
          ) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.goodput_node }} has interrupted jobs {{ $value }} times in a day"
          description: It is to blame for hardware faults, network faults or hangs. Drain it and test it.
      - alert: GoodputGpuUnhealthy
        expr: hw_status{hw_type="gpu", hw_state!="ok"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.hw_name }} of {{ $labels.instance }} is {{ $labels.hw_state }}"
          description: "{{ $labels.hw_id }} is lost, does not answer, or has no spare memory row left."

  # While one of these fires, the figures may be short and a hang may go unnoticed.
  - name: goodput-agent-alerts
    rules:
      - alert: GoodputNoData
        expr: absent(goodput_agent_files)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No goodput agent's metrics are arriving
          description: No hung job can page anyone meanwhile. Check the Collector, and run goodput doctor on a node.
      - alert: GoodputAgentLosesInput
        expr: increase(goodput_agent_lost_bytes_total[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Logs on {{ $labels.instance }} were removed before they were read"
          description: Its jobs' figures have gaps. Keep more rotated logs, or give the agent more CPU.
      - alert: GoodputAgentCatchingUp
        expr: goodput_agent_jobs_catching_up > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.instance }} is still catching up with {{ $value }} jobs"
          description: Their series are missing or out of date, and their alerts cannot be relied on. Give the agent more CPU, or have the jobs log less.
      - alert: GoodputAgentAtLimit
        expr: goodput_agent_refused > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.instance }} is past its limit on {{ $labels.goodput_limit }}"
          description: "{{ $value }} are left out. The agent's log has the remedy."
      - alert: GoodputExchangeFails
        expr: increase(goodput_agent_exchange_failures_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.instance }} cannot use the exchange"
          description: Its part of each job may be missing from the figures. Run goodput doctor there.
