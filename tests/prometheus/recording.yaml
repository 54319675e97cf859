# Unit tests of the recording rules. tests/prometheus/check runs them.
# Each input series has one value per minute, starting at minute 0. `_` is a minute without a sample, as when
# an agent stops pushing. `stale` is the marker that a failed scrape leaves.
rule_files: [../../deploy/prometheus/recording.yaml]
evaluation_interval: 1m
tests:
  - name: a rollback moves time between categories without changing the total
    interval: 1m
    input_series:
      - {series: 'goodput_job_gpu_time_seconds{goodput_job_id="a", team="x", goodput_category="productive"}', values: 0+60x10 360+60x9}
      - {series: 'goodput_job_gpu_time_seconds{goodput_job_id="a", team="x", goodput_category="lost_work"}', values: 0x10 300x9}
      - {series: 'goodput_job_cost{goodput_job_id="a", goodput_category="productive", goodput_currency="EUR"}', values: 0+1x10 6+1x9}
      - {series: 'goodput_job_checkpoints{goodput_job_id="a"}', values: 0x20}
      - {series: 'goodput_job_start_time_seconds{goodput_job_id="a"}', values: 0x20}
    promql_expr_test:
      - expr: sum by (team, goodput_category) (sum_over_time(goodput:gpu_seconds:delta{goodput_category!="outside_jobs"}[15m]))
        eval_time: 20m
        exp_samples:
          - {labels: '{team="x", goodput_category="productive"}', value: 600}
          - {labels: '{team="x", goodput_category="lost_work"}', value: 300}
      - expr: sum by (goodput_currency) (sum_over_time(goodput:cost:delta[15m]))
        eval_time: 20m
        exp_samples: [{labels: '{goodput_currency="EUR"}', value: 10}]

  - name: data wait and slowdown are summed over a window, even when revised, and are in no category
    interval: 1m
    input_series:
      - {series: 'goodput_job_gpu_time_seconds{goodput_job_id="a", goodput_category="productive"}', values: 0+60x20}
      - {series: 'goodput_job_data_wait_gpu_time_seconds{goodput_job_id="a"}', values: 0+20x20}
      - {series: 'goodput_job_slowdown_gpu_time_seconds{goodput_job_id="a"}', values: 0x9 100x4 70x5}
      - {series: 'goodput_job_checkpoints{goodput_job_id="a"}', values: 0x20}
      - {series: 'goodput_job_start_time_seconds{goodput_job_id="a"}', values: 0x20}
    promql_expr_test:
      - expr: sum by (goodput_measure) (sum_over_time(goodput:job_total:delta[15m]))
        eval_time: 20m
        exp_samples:
          - {labels: '{goodput_measure="gpu_seconds"}', value: 900}
          - {labels: '{goodput_measure="data_wait_gpu_seconds"}', value: 300}
          - {labels: '{goodput_measure="slowdown_gpu_seconds"}', value: 70}
      - expr: sum(sum_over_time(goodput:gpu_seconds:delta{goodput_category!="outside_jobs"}[15m]))
        eval_time: 20m
        exp_samples: [{value: 900}]

  - name: a change of currency takes no cost back, and each currency gets only its own
    interval: 1m
    input_series:
      - {series: 'goodput_job_cost{goodput_job_id="a", goodput_category="productive", goodput_currency="EUR"}', values: 100+1x10 110x9}
      - {series: 'goodput_job_cost{goodput_job_id="a", goodput_category="productive", goodput_currency="USD"}', values: _x11 2+2x9}
      - {series: 'goodput_job_checkpoints{goodput_job_id="a"}', values: 0x20}
      - {series: 'goodput_job_start_time_seconds{goodput_job_id="a"}', values: 0x20}
    promql_expr_test:
      - expr: sum by (goodput_currency) (sum_over_time(goodput:cost:delta[15m]))
        eval_time: 20m
        exp_samples:
          - {labels: '{goodput_currency="EUR"}', value: 5}
          - {labels: '{goodput_currency="USD"}', value: 20}

  - name: a cost that earlier rules recorded without its currency is not counted again
    interval: 1m
    input_series:
      - {series: 'goodput:job_total:seen{goodput_job_id="a", goodput_category="productive", goodput_measure="cost"}', values: 100x4 stale}
      - {series: 'goodput_job_cost{goodput_job_id="a", goodput_category="productive", goodput_currency="EUR"}', values: _x5 101+1x9}
      - {series: 'goodput_job_checkpoints{goodput_job_id="a"}', values: 0x20}
      - {series: 'goodput_job_start_time_seconds{goodput_job_id="a"}', values: 0x20}
    promql_expr_test:
      - {expr: 'sum(sum_over_time(goodput:cost:delta[1h]))', eval_time: 14m, exp_samples: [{value: 10}]}

  - name: a job that has already ended when first seen counts in full, even after its series ends
    interval: 1m
    input_series:
      - {series: 'goodput_job_gpu_time_seconds{goodput_job_id="a", goodput_category="productive"}', values: _x10 40x4 stale}
      - {series: 'goodput_job_checkpoints{goodput_job_id="a"}', values: _x10 0x4 stale}
      - {series: 'goodput_job_start_time_seconds{goodput_job_id="a"}', values: _x10 550x4 stale}
    promql_expr_test:
      - {expr: &productive 'sum(sum_over_time(goodput:gpu_seconds:delta{goodput_category="productive"}[1h]))', eval_time: 50m, exp_samples: [{value: 40}]}

  - name: time that a job spent before the rules started is not counted
    interval: 1m
    input_series:
      - {series: 'goodput_job_gpu_time_seconds{goodput_job_id="a", goodput_category="productive"}', values: _x5 9000+60x10}
      - {series: 'goodput_job_interruptions{goodput_job_id="a", goodput_reason="oom"}', values: _x5 7x10}
      - {series: 'goodput_job_checkpoints{goodput_job_id="a"}', values: _x5 0x10}
      - {series: 'goodput_job_start_time_seconds{goodput_job_id="a"}', values: _x5 -8700x10}
    promql_expr_test:
      - {expr: *productive, eval_time: 15m, exp_samples: [{value: 600}]}
      - {expr: 'sum_over_time(goodput:interruptions:delta[1h])', eval_time: 15m, exp_samples: []}

  - name: time during a metrics outage that spans the window's edge counts once, when the outage ends
    interval: 1m
    input_series:
      - {series: 'goodput_job_gpu_time_seconds{goodput_job_id="a", goodput_category="productive"}', values: 0+60x50 _x19 4200+60x50}
      - {series: 'goodput_job_checkpoints{goodput_job_id="a"}', values: 0x50 _x19 0x50}
      - {series: 'goodput_job_start_time_seconds{goodput_job_id="a"}', values: 0x50 _x19 0x50}
    promql_expr_test:
      - {expr: *productive, eval_time: 60m, exp_samples: [{value: 3000}]}
      - {expr: *productive, eval_time: 120m, exp_samples: [{value: 4200}]}

  - name: a job that moves between scraped agents counts once, whether their series leave a gap or overlap
    interval: 1m
    input_series:
      - {series: 'goodput_job_gpu_time_seconds{goodput_job_id="a", instance="1", goodput_category="productive"}', values: 0+60x5 stale}
      - {series: 'goodput_job_gpu_time_seconds{goodput_job_id="a", instance="2", goodput_category="productive"}', values: _x8 480+60x4 stale}
      - {series: 'goodput_job_gpu_time_seconds{goodput_job_id="a", instance="3", goodput_category="productive"}', values: _x11 660+60x9}
      - {series: 'goodput_job_start_time_seconds{goodput_job_id="a"}', values: 0x5 stale _ 0x12}
    promql_expr_test:
      - {expr: *productive, eval_time: 20m, exp_samples: [{value: 1200}]}

  - name: a job that changes team is counted once, though its old series lingers with a larger value
    interval: 1m
    input_series:
      - {series: 'goodput_job_gpu_time_seconds{goodput_job_id="a", team="x", goodput_category="productive"}', values: 0+60x10}
      - {series: 'goodput_job_gpu_time_seconds{goodput_job_id="a", team="y", goodput_category="productive"}', values: _x11 100+60x9}
      - {series: 'goodput_job_start_time_seconds{goodput_job_id="a"}', values: 0x20}
    promql_expr_test:
      - {expr: *productive, eval_time: 12m, exp_samples: [{value: 160}]}

  - name: a reused job id counts from 0, and the same id in two clusters is two jobs
    interval: 1m
    input_series:
      - {series: 'goodput_job_gpu_time_seconds{goodput_job_id="7", cluster="east", goodput_category="productive"}', values: 0+60x10 _x9 60+60x4}
      - {series: 'goodput_job_checkpoints{goodput_job_id="7", cluster="east"}', values: 0x10 _x9 0x4}
      - {series: 'goodput_job_start_time_seconds{goodput_job_id="7", cluster="east"}', values: 0x10 _x9 1140x4}
      - {series: 'goodput_job_gpu_time_seconds{goodput_job_id="7", cluster="west", goodput_category="productive"}', values: 0+1x24}
    promql_expr_test:
      - {expr: *productive, eval_time: 24m, exp_samples: [{value: 924}]}

  - name: a job whose start time is in the future is not counted as new at each evaluation
    interval: 1m
    input_series:
      - {series: 'goodput_job_gpu_time_seconds{goodput_job_id="a", goodput_category="productive"}', values: 0+60x10}
      - {series: 'goodput_job_checkpoints{goodput_job_id="a"}', values: 0x10}
      - {series: 'goodput_job_start_time_seconds{goodput_job_id="a"}', values: 7200x10}
    promql_expr_test:
      - {expr: *productive, eval_time: 10m, exp_samples: [{value: 600}]}

  - name: a sweep counts once, by its trials or by its sums, whichever comes first
    interval: 1m
    input_series:
      - {series: 'goodput_job_gpu_time_seconds{goodput_job_id="t", goodput_group_name="both", team="x", goodput_category="productive"}', values: _x3 180+60x7}
      - {series: 'goodput_job_start_time_seconds{goodput_job_id="t", goodput_group_name="both", team="x"}', values: _x3 0x7}
      - {series: 'goodput_group_gpu_time_seconds{goodput_group_name="both", team="x", goodput_category="productive"}', values: 0+60x10}
      - {series: 'goodput_group_interruptions{goodput_group_name="both", team="x"}', values: 0x5 1x4}
      - {series: 'goodput_group_start_time_seconds{goodput_group_name="both", team="x"}', values: 0x10}
      - {series: 'goodput_group_sums_only{goodput_group_name="both", team="x"}', values: 0x10}
      - {series: 'goodput_group_gpu_time_seconds{goodput_group_name="sums", team="y", goodput_category="productive"}', values: _x3 180+60x7}
      - {series: 'goodput_group_interruptions{goodput_group_name="sums", team="y"}', values: _x3 2x7}
      - {series: 'goodput_group_start_time_seconds{goodput_group_name="sums", team="y"}', values: _x3 0x7}
      - {series: 'goodput_group_sums_only{goodput_group_name="sums", team="y"}', values: _x3 1x7}
    promql_expr_test:
      - expr: sum by (team) (sum_over_time(goodput:gpu_seconds:delta{goodput_category="productive"}[1h]))
        eval_time: 10m
        exp_samples: [{labels: '{team="x"}', value: 600}, {labels: '{team="y"}', value: 600}]
      - expr: sum by (team) (sum_over_time(goodput:interruptions:delta[1h]))
        eval_time: 10m
        exp_samples: [{labels: '{team="y"}', value: 2}]

  - name: late evidence moves an interruption to its node
    interval: 1m
    input_series:
      - {series: 'goodput_job_interruptions{goodput_job_id="a", goodput_reason="unknown"}', values: _x3 1 1 0x5}
      - {series: 'goodput_job_interruptions{goodput_job_id="a", goodput_reason="hardware", goodput_node="n"}', values: _x5 1x5}
      - {series: 'goodput_job_checkpoints{goodput_job_id="a"}', values: 0x10}
    promql_expr_test:
      - expr: sum by (goodput_reason, goodput_node) (sum_over_time(goodput:interruptions:delta[1h]))
        eval_time: 10m
        exp_samples:
          - {labels: '{goodput_reason="unknown"}', value: 0}
          - {labels: '{goodput_reason="hardware", goodput_node="n"}', value: 1}

  # The node has three GPUs, one of which is lost. Its agent has long been running at minute 0, and restarts
  # after minute 10. A job holds one GPU throughout, and a notebook holds another during minute 4.
  - name: a node's GPU time adds up across an agent restart, and held time that no job accounts for is outside_jobs
    interval: 1m
    input_series:
      - {series: 'goodput_gpu_alert{goodput_node="n", hw_id="0"}', values: 0x20}
      - {series: 'goodput_gpu_alert{goodput_node="n", hw_id="1"}', values: 0x20}
      - {series: 'goodput_gpu_alert{goodput_node="n", hw_id="2"}', values: 0x20}
      - {series: 'goodput_node_gpu_time_seconds_total{goodput_node="n", goodput_gpu_state="held", team="x"}', values: 9000+60x10 60+60x9}
      - {series: 'goodput_node_gpu_time_seconds_total{goodput_node="n", goodput_gpu_state="held", team="y"}', values: _x4 60x6}
      - {series: 'goodput_node_gpu_time_seconds_total{goodput_node="n", goodput_gpu_state="free"}', values: 9000+60x3 9180+60x6 60+60x9}
      - {series: 'goodput_node_gpu_time_seconds_total{goodput_node="n", goodput_gpu_state="unavailable"}', values: 9000+60x10 60+60x9}
      - {series: 'goodput_job_gpu_time_seconds{goodput_job_id="a", team="x", goodput_category="productive"}', values: 9000+60x20}
    promql_expr_test:
      - expr: sum by (team, goodput_category) (sum_over_time(goodput:gpu_seconds:delta[1h]))
        eval_time: 20m
        exp_samples:
          - {labels: '{team="x", goodput_category="productive"}', value: 1200}
          - {labels: '{team="x", goodput_category="outside_jobs"}', value: 0}
          - {labels: '{team="y", goodput_category="outside_jobs"}', value: 60}
          - {labels: '{goodput_category="free"}', value: 1140}
          - {labels: '{goodput_category="unavailable"}', value: 1200}

  - name: a new node counts from 0, and so does a GPU user that appeared during a metrics outage
    interval: 1m
    input_series:
      - {series: 'goodput_gpu_alert{goodput_node="n", hw_id="0"}', values: _x2 0x3 _x34 0}
      - {series: 'goodput_node_gpu_time_seconds_total{goodput_node="n", goodput_gpu_state="free"}', values: _x2 120+60x3 _x34 300}
      - {series: 'goodput_node_gpu_time_seconds_total{goodput_node="n", goodput_gpu_state="held", team="x"}', values: _x40 2100}
    promql_expr_test:
      - {expr: 'sum(sum_over_time(goodput:gpu_seconds:delta[1h]))', eval_time: 40m, exp_samples: [{value: 2400}]}
