# Recording rules that turn goodput's totals into changes per evaluation, so that the figure for any time
# window is a sum_over_time. rate() and increase() give wrong answers on these totals, because a total can
# fall: a rollback moves time from productive to lost work.
#
# Query only the goodput:*:delta series. The others hold intermediate state. Order matters, since each rule
# reads the rules above it. `last_over_time(...[1d] offset 1ms)` reads a series as of the previous evaluation,
# even after a gap of up to a day.
groups:
  - name: goodput-jobs
    rules:
      # The time at which these rules started running. A break of more than a day resets it.
      - record: goodput:watching_since:timestamp
        expr: max(last_over_time(goodput:watching_since:timestamp[1d] offset 1ms)) or vector(time())

      # When each job was last seen. The checkpoint count serves as the marker because every job exports one.
      # This rule must come before the totals: a job that appeared in the middle of an evaluation could
      # otherwise be marked as seen without them.
      - record: goodput:job_seen:timestamp
        expr: |
          max by (cluster, k8s_namespace_name, goodput_job_id) (
            timestamp(goodput_job_checkpoints)
            or label_replace(timestamp(goodput_group_sums_only), "goodput_job_id", "sweep/$1", "goodput_group_name", "(.*)")
          )

      # The current totals of each job, and of each sweep that exports only sums over its trials. After
      # another agent takes over a job, or the job's labels change, a total briefly has two series. `topk`
      # picks the one with the newer sample.
      - record: goodput:job_total:current
        labels: {goodput_measure: gpu_seconds}
        expr: |
          goodput_job_gpu_time_seconds
          and topk by (cluster, k8s_namespace_name, goodput_job_id, goodput_category) (1, timestamp(goodput_job_gpu_time_seconds))
          or label_replace(
            goodput_group_gpu_time_seconds
            and topk by (cluster, k8s_namespace_name, goodput_group_name, goodput_category) (1, timestamp(goodput_group_gpu_time_seconds))
            and ignoring (goodput_category) goodput_group_sums_only == 1,
            "goodput_job_id", "sweep/$1", "goodput_group_name", "(.*)"
          )
      - record: goodput:job_total:current
        labels: {goodput_measure: interruptions}
        expr: |
          goodput_job_interruptions
          and topk by (cluster, k8s_namespace_name, goodput_job_id, goodput_reason, goodput_node) (1, timestamp(goodput_job_interruptions))
          or label_replace(
            goodput_group_interruptions
            and topk by (cluster, k8s_namespace_name, goodput_group_name) (1, timestamp(goodput_group_interruptions))
            and goodput_group_sums_only == 1,
            "goodput_job_id", "sweep/$1", "goodput_group_name", "(.*)"
          )
      - record: goodput:job_total:current
        labels: {goodput_measure: cost}
        expr: |
          goodput_job_cost
          and topk by (cluster, k8s_namespace_name, goodput_job_id, goodput_category, goodput_currency) (1, timestamp(goodput_job_cost))
      - record: goodput:job_total:current
        labels: {goodput_measure: data_wait_gpu_seconds}
        expr: |
          goodput_job_data_wait_gpu_time_seconds
          and topk by (cluster, k8s_namespace_name, goodput_job_id) (1, timestamp(goodput_job_data_wait_gpu_time_seconds))
      - record: goodput:job_total:current
        labels: {goodput_measure: slowdown_gpu_seconds}
        expr: |
          goodput_job_slowdown_gpu_time_seconds
          and topk by (cluster, k8s_namespace_name, goodput_job_id) (1, timestamp(goodput_job_slowdown_gpu_time_seconds))

      - record: goodput:job_start:timestamp
        expr: |
          max by (cluster, k8s_namespace_name, goodput_job_id) (
            goodput_job_start_time_seconds
            or label_replace(goodput_group_start_time_seconds, "goodput_job_id", "sweep/$1", "goodput_group_name", "(.*)")
          )

      # The change in each total. The first case that applies is used:
      #   1. The whole total, if the job id now belongs to a job that started after the previous one was last seen.
      #   2. The difference from the total's previous value. Earlier versions of these rules recorded a cost's
      #      previous value without its currency.
      #   3. The whole total, if it is a new series of a known job, or its job started after these rules did.
      # So the time that a job spent before these rules started is not counted in any window.
      - record: goodput:job_total:delta
        expr: |
          (
            goodput:job_total:current and on (cluster, k8s_namespace_name, goodput_job_id) (
              goodput:job_start:timestamp
                > last_over_time(goodput:job_start:timestamp[1d] offset 1ms)
                > last_over_time(goodput:job_seen:timestamp[1d] offset 1ms)
            )
            or goodput:job_total:current
              - on (cluster, k8s_namespace_name, goodput_job_id, goodput_measure, goodput_category, goodput_currency, goodput_reason, goodput_node)
              group_left () last_over_time(goodput:job_total:seen[1d] offset 1ms)
            or goodput:job_total:current{goodput_measure="cost"}
              - on (cluster, k8s_namespace_name, goodput_job_id, goodput_measure, goodput_category) group_left () (
                last_over_time(goodput:job_total:seen{goodput_currency=""}[1d] offset 1ms)
                unless ignoring (goodput_currency) last_over_time(goodput:job_total:seen{goodput_currency!=""}[1d] offset 1ms)
              )
            or goodput:job_total:current and on (cluster, k8s_namespace_name, goodput_job_id) (
              last_over_time(goodput:job_seen:timestamp[1d] offset 1ms)
              or goodput:job_start:timestamp >= scalar(clamp_min(max(goodput:watching_since:timestamp), time() - 86400))
            )
          ) != 0
      - record: goodput:job_total:seen
        expr: |
          max by (cluster, k8s_namespace_name, goodput_job_id, goodput_measure, goodput_category, goodput_currency, goodput_reason, goodput_node) (
            goodput:job_total:current
          )

      # The category `outside_jobs` is GPU time that was held, but not by a recognised training job. This rule
      # contributes minus the jobs' time, and the last rule of goodput-nodes adds all held time.
      - record: goodput:gpu_seconds:delta
        labels: {goodput_source: jobs}
        expr: |
          sum without (goodput_measure, goodput_job_id, goodput_job_name, goodput_group_name, instance, job) (
            goodput:job_total:delta{goodput_measure="gpu_seconds"}
          )
          or label_replace(
            -sum without (goodput_category, goodput_measure, goodput_job_id, goodput_job_name, goodput_group_name, instance, job) (
              goodput:job_total:delta{goodput_measure="gpu_seconds"}
            ),
            "goodput_category", "outside_jobs", "", ""
          )
      - record: goodput:interruptions:delta
        expr: sum without (goodput_measure, instance, job) (goodput:job_total:delta{goodput_measure="interruptions"})
      - record: goodput:cost:delta
        expr: |
          sum without (goodput_measure, goodput_job_id, goodput_job_name, goodput_group_name, instance, job) (
            goodput:job_total:delta{goodput_measure="cost"}
          )

  - name: goodput-nodes
    rules:
      - record: goodput:node_gpu_seconds:seen
        expr: goodput_node_gpu_time_seconds_total
      - record: goodput:node_seen:timestamp
        expr: max by (goodput_node) (timestamp(goodput_node_gpu_time_seconds_total))
      # increase() would miss the first value of each series, and a short-lived GPU user may be gone before
      # the second. So a series that is new or has been reset counts from 0. The exception is a value larger
      # than the node's GPUs could have accumulated since the node was last seen: that is an old total which
      # these rules are seeing for the first time.
      - record: goodput:node_gpu_seconds:delta
        expr: |
          goodput:node_gpu_seconds:seen - last_over_time(goodput:node_gpu_seconds:seen[1d] offset 1ms) >= 0
          or goodput:node_gpu_seconds:seen <= on (goodput_node) group_left ()
            count by (goodput_node) (goodput_gpu_alert) * (
              time() + 600 - last_over_time(goodput:node_seen:timestamp[1d] offset 1ms)
              or 600 * group by (goodput_node) (goodput_gpu_alert)
            )
      - record: goodput:gpu_seconds:delta
        labels: {goodput_source: nodes}
        expr: |
          sum without (goodput_gpu_state, goodput_node, instance, job) (
            label_replace(
              label_replace(goodput:node_gpu_seconds:delta, "goodput_category", "$1", "goodput_gpu_state", "(.*)"),
              "goodput_category", "outside_jobs", "goodput_gpu_state", "held"
            )
          )

  - name: goodput-usage
    rules:
      # Each node's totals, without the labels that change when its agent's pod is replaced.
      - record: goodput:node_usage:current
        expr: max without (instance, job, pod) (goodput_node_usage_seconds)
      # The change in each total. A new series counts from 0.
      - record: goodput:node_usage:change
        expr: |
          goodput:node_usage:current - last_over_time(goodput:node_usage:seen[1d] offset 1ms)
          or goodput:node_usage:current
      # A node without NVML exports no series for each GPU, and is taken to have at most 16.
      - record: goodput:node_usage:gpus
        expr: |
          count by (goodput_node) (goodput_gpu_alert)
          or 16 * group by (goodput_node) (goodput:node_usage:current)
      # A revision moves time between a node's series, so together they grow by its GPUs times the time that has
      # passed. If they miss that range by over ten minutes, the node has lost its state, has new tags, or is an old
      # node that these rules see for the first time. Its totals are then only the baseline for the next change.
      - record: goodput:node_usage:delta
        expr: |
          goodput:node_usage:change != 0 and on (cluster, goodput_node) (
            sum by (cluster, goodput_node) (goodput:node_usage:change)
              / on (goodput_node) group_left () goodput:node_usage:gpus
            >= -600
            <= (
              time() + 600 - last_over_time(goodput:node_usage_seen:timestamp[1d] offset 1ms)
              or 600 * group by (cluster, goodput_node) (goodput:node_usage:current)
            )
          )
      # When each node's totals last moved. They stand still while its agent cannot see the GPUs, and then catch up.
      - record: goodput:node_usage_seen:timestamp
        expr: |
          max by (cluster, goodput_node) (timestamp(goodput_node_usage_seconds))
          and abs(sum by (cluster, goodput_node) (goodput:node_usage:change)) > 0.5
      # A series that its node has stopped exporting is set to 0 once, since it starts from there if it returns.
      - record: goodput:node_usage:seen
        expr: |
          goodput:node_usage:current
          or 0 * (last_over_time(goodput:node_usage:seen[1d] offset 1ms) != 0)
            and on (cluster, goodput_node) goodput:node_usage:current
