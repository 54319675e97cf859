name: tensorboard
description: Event files of any training loop. The other profiles of event files extend this one.
priority: 1
late_reports: true
periodic_saves: false
advice:
  steps: Write the loss to TensorBoard every few steps, with the step's number.
  step_numbers: Pass the step's number to add_scalar, as global_step.
  saves: Print "saved checkpoint to PATH" after each checkpoint, and give goodput the job's log as well.
  restores: Print "resuming from step N" after loading a checkpoint, and give goodput the job's log as well.
  pauses: Write the loss every few steps, and each evaluation's result right after that evaluation.

tags:
  # Settings and final results, which add_hparams and its like write once.
  - event: ignore
    match: '^(?:_hparams_|hparam)/'
    examples: [_hparams_/experiment, hparam/accuracy]

  # The tags of OLMo-core and verl, which have no profiles of their own.
  - {event: values, tag: throughput/device/MFU, value: mfu, unit: percent, keep_tag: true}
  - {event: values, tag: throughput/device/data loading (s), value: data_time, keep_tag: true}
  - {event: values, tag: perf/total_num_tokens, value: tokens_per_step, keep_tag: true}

  # The throughput of one GPU.
  - event: values
    match: '(?i)^(?:(?:train|training|perf|performance|throughput|speed|stats|metrics|runtime|time|timing|charts)[/_ .-]+)*(?:device/(?:tok(?:en)?s?(?:/|[_ ]per[_ ])s(?:ec|econd)?|tps)|(?:tok(?:en)?s?(?:/|[_ ]per[_ ])s(?:ec|econd)?|tps)(?:/|[_ ]per[_ ])(?:gpu|device))$'
    value: tokens_per_second_per_gpu
    keep_tag: true
    examples: [throughput/device/TPS, tokens_per_sec_per_gpu]

  - event: values
    match: '(?i)^(?:(?:train|training|perf|performance|throughput|speed|stats|metrics|runtime|time|timing|charts)[/_ .-]+)*(?:device/(?:samples|images|imgs?|examples)(?:/|[_ ]per[_ ])s(?:ec|econd)?|(?:samples|images|imgs?|examples)(?:/|[_ ]per[_ ])s(?:ec|econd)?(?:/|[_ ]per[_ ])(?:gpu|device))$'
    value: samples_per_second_per_gpu
    keep_tag: true
    examples: [throughput/device/samples_per_sec, train/samples_per_second_per_gpu]

  - event: values
    match: '(?i)^(?:(?:train|training|perf|performance|throughput|speed|stats|metrics|runtime|time|timing|charts)[/_ .-]+)*(?:device/)?(?:model_)?tflops(?:/|[_ ]per[_ ])(?:gpu|device)$'
    value: tflops
    keep_tag: true
    examples: [throughput/device/TFLOPs_per_GPU, model_tflops_per_gpu]

  # Summaries such as the best accuracy so far may be written at any time.
  - event: values
    match: '(?i)(?:^|[^a-z])(?:best|system|sys|gpu\d*|cpu)(?:[^a-z]|$)'
    examples: [best_val_loss, system/memory, gpu0/utilization]

  - event: eval_done
    match: '(?i)^(?:(?:val|valid|validation|eval|evaluation|dev)[/_ .-]+(?:total_|avg_|epoch_)?loss|loss(?:es)?[/_ .-]+(?:val|valid|validation|eval|evaluation|dev))$'
    value: validation_loss
    examples: [val_loss, Loss/val, validation/loss, Validation Loss]

  - event: eval_done
    match: '(?i)^(?:(?:val|valid|validation|eval|test|dev)[/_ .-]+acc(?:uracy)?|acc(?:uracy)?[/_ .-]+(?:val|valid|validation|eval|test|dev))$'
    value: eval_accuracy
    examples: [val_acc, Accuracy/test]

  - event: eval_done
    match: '(?:^|[^A-Za-z])(?i:val|valid|validation|validate|eval|evaluation|test|testing|dev)(?:[^a-z]|$)'
    examples: [Loss/test, val/bleu, eval_ppl, ValLoss]

  - event: step
    match: '(?i)^(?:(?:train|training)[/_ .-]*)?(?:(?:batch|step|iter|running)[/_ .-]+loss|loss[/_ .-]+(?:batch|step|iter))(?:[/_ .-]+train(?:ing)?)?$'
    value: loss
    examples: [batch_loss, train/loss_step, train_step_loss]

  - event: step
    match: '(?i)^(?:(?:train|training|data|losses|metrics|scalars?)[/_ .-]*)*(?:total[/_ .-]*)?loss(?:es)?(?:[/_ .-]+(?:train|training|total|loss))*$'
    value: loss
    examples: [loss, Loss/train, train/loss, training loss, train/total_loss, Loss/total]

  - event: step
    match: '(?i)^(?:train(?:ing)?[/_ .-]+)?(?:epoch[/_ .-]+(?:train[/_ .-]+)?loss|loss[/_ .-]+epoch)$'
    value: loss
    counts_epochs: true
    examples: [epoch_loss, train/epoch_loss, train_loss_epoch]

  - event: step
    match: '(?i)^(?:(?:train|training|optim|optimizer|charts|params)[/_ .-]+)?(?:lr|learning[_ -]?rate)$'
    value: learning_rate
    examples: [lr, train/learning_rate, LearningRate]

  - event: step
    match: '(?i)^(?:(?:train|training|optim)[/_ .-]+)?grad(?:ient)?[_ -]?norm$'
    value: gradient_norm
    examples: [grad_norm, train/grad_norm]

  - event: step
    match: '(?i)^(?:train/)?epoch$'
    value: epoch
    examples: [epoch, train/epoch]

  - event: step
    match: '(?i)(?:^|[^a-z])epoch(?:[^a-z]|$)'
    counts_epochs: true
    examples: [epoch/accuracy, time_per_epoch]

  # A rate that names no GPU is taken for the whole job's, and TFLOP/s for one GPU's.
  - event: step
    match: '(?i)^(?:(?:train|training|perf|performance|throughput|speed|stats|metrics|runtime|time|timing|charts)[/_ .-]+)*(?:tok(?:en)?s?(?:/|[_ ]per[_ ])s(?:ec|econd)?|tps)$'
    value: tokens_per_second
    keep_tag: true
    examples: [tokens_per_sec, perf/tok/s, throughput/tps]

  - event: step
    match: '(?i)^(?:(?:train|training|perf|performance|throughput|speed|stats|metrics|runtime|time|timing|charts)[/_ .-]+)*(?:samples|images|imgs?|examples)(?:/|[_ ]per[_ ])s(?:ec|econd)?$'
    value: samples_per_second
    keep_tag: true
    examples: [runtime/samples_per_sec, train/img/s]

  - event: step
    match: '(?i)^(?:(?:train|training|perf|performance|throughput|speed|stats|metrics|runtime|time|timing|charts)[/_ .-]+)*(?:model_)?tflops$'
    value: tflops
    keep_tag: true
    examples: [perf/tflops]

  - event: step
    match: '(?i)^(?:(?:train|training|perf|performance|throughput|speed|stats|metrics|runtime|time|timing|charts)[/_ .-]+)*mfu(?: ?\(%\)|_pct|_percent)$'
    value: mfu
    unit: percent
    keep_tag: true
    examples: [mfu(%), perf/mfu_percent]

  - event: step
    match: '(?i)^(?:(?:train|training|perf|performance|throughput|speed|stats|metrics|runtime|time|timing|charts)[/_ .-]+)*(?:device/)?mfu$'
    value: mfu
    keep_tag: true
    examples: [train/mfu, throughput/device/mfu]

  - event: step
    match: '(?i)^(?:(?:train|training|perf|performance|throughput|speed|stats|metrics|runtime|time|timing|charts)[/_ .-]+)*(?:consumed_tokens|tokens_seen)$'
    value: consumed_tokens
    keep_tag: true
    examples: [train/tokens_seen]

  - event: step
    match: '(?i)^(?:(?:train|training|perf|performance|throughput|speed|stats|metrics|runtime|time|timing|charts)[/_ .-]+)*data[_ ](?:time|wait|load(?:ing)?(?:_time)?)(?:_ms| ?\(ms\))$'
    value: data_time
    unit: ms
    keep_tag: true
    examples: [time/data_wait_ms]

  - event: step
    match: '(?i)^(?:(?:train|training|perf|performance|throughput|speed|stats|metrics|runtime|time|timing|charts)[/_ .-]+)*(?:data[_ ](?:time|wait|load(?:ing)?(?:_time)?)(?:_s| ?\(s\))?|time/data)$'
    value: data_time
    keep_tag: true
    examples: [data_time, train/data_time, time/data]

  # Any tag can be the clock of a loop that writes none of the above.
  - event: step
    match: '^'
    examples: [reward, loss/policy, interval]
