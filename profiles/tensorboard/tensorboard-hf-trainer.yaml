name: tensorboard-hf-trainer
description: The event files of Hugging Face's Trainer.
extends: tensorboard
priority: 6
# Loops of their own write train/loss and train/learning_rate too, but seldom train/epoch as well.
lines_to_identify: 3
periodic_saves: true
checkpoint_prefix: checkpoint-
advice:
  steps: Set logging_steps well below the number of steps.
  pauses: Set logging_steps well below eval_steps.

tags:
  - {event: step, tag: train/loss, value: loss}
  - {event: values, tag: train/learning_rate, value: learning_rate}
  # By default the loss comes only every 500 steps, but the epoch also comes after each evaluation.
  - {event: step, tag: train/epoch, value: epoch}
  - {event: values, tag: train/grad_norm, value: gradient_norm, weak: true}
  - {event: eval_done, tag: eval/runtime, value: duration}
  - {event: ignore, tag: [eval/samples_per_second, eval/steps_per_second]}
  - {event: eval_done, tag: eval/f1, value: eval_f1, weak: true}
  - {event: eval_done, tag: eval/precision, value: eval_precision, weak: true}
  - {event: eval_done, tag: eval/recall, value: eval_recall, weak: true}
  # Trainer also writes train/train_runtime with each step if it counts tokens, so that is no end.
  - {event: end, tag: train/train_loss}
  - {event: values, tag: [train/train_runtime, train/train_samples_per_second, train/train_steps_per_second, train/total_flos]}
  # This is a mean since the start, which includes evaluation.
  - {event: values, tag: train/train_tokens_per_second, weak: true}
  - {event: values, tag: [train/num_input_tokens_seen, train/num_tokens, train/tokens/total], value: consumed_tokens, keep_tag: true, weak: true}
