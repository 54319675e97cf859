name: torchtune
description: >-
  torchtune's recipes. Each epoch has its own progress bar, whose label holds the epoch, the step and the loss.
priority: 48
first_epoch: 1
silent_end: true
advice:
  steps: Include stderr of rank 0, where the progress bar is drawn.
  saves: Keep log_level at INFO, and include the log of rank 0.

# These variables carry state from one line to the next:
#   _has_bar  1 once the progress bar has been seen
rules:
  - event: step
    contains: "|Loss: "
    bar: {label: "*"}
    match: '^(?<epoch>\d+)\|\d+\|Loss: (?<loss>[^\s:]+)'
    per_epoch: true
    derive: {_has_bar: "1"}
    examples:
      - line: "2|140|Loss: 1.25:  40%|████      | 40/100 [01:20<02:00,  2.00s/it]"
        gives: {epoch: 2, step: 40, total_steps: 100, loss: 1.25}

  # The lines of DiskLogger and StdoutLogger have no times, so they are steps only where there is no bar.
  - event: step
    contains: "tokens_per_second_per_gpu:"
    match: &metrics '^Step \d+ \| loss:'
    when: 1 - or(_has_bar, 0)
    fields: &fields
      step: Step
      loss: loss
      learning_rate: lr
      tokens_per_second_per_gpu: tokens_per_second_per_gpu
      gradient_norm: grad_norm
    examples:
      - line: "Step 140 | loss:1.25 lr:2e-05 tokens_per_second_per_gpu:3100.5 "
        gives: {step: 140, loss: 1.25, learning_rate: 2e-05}

  - event: values
    contains: "tokens_per_second_per_gpu:"
    match: *metrics
    fields: *fields
    examples:
      - line: "Step 140 | loss:1.25 lr:2e-05 tokens_per_second_per_gpu:3100.5 "

  - event: start
    contains: " with resolved config:"
    match: 'Running \w+ with resolved config:'
    once: true
    examples:
      - line: "INFO:torchtune.utils._logging:Running FullFinetuneRecipeDistributed with resolved config:"

  - event: values
    contains: "epochs: "
    match: '^epochs: (?<total_epochs>\d+)$'
    weak: true
    examples:
      - line: "epochs: 3"
        gives: {total_epochs: 3}

  # Every run loads a checkpoint of pretrained weights. Only a resumed one also loads the recipe's state.
  - event: restore
    contains: ["Loading the recipe state using", "DistributedCheckpointer loaded the "]
    examples:
      - line: "INFO:torchtune.utils._logging:Loading the recipe state using: "

  - event: save_start
    contains:
      - Saving checkpoint. This may take some time
      - Saving checkpoint asynchronously. Retrieving
      - Starting checkpoint save...
    confirmed: sometimes
    weak: true
    examples:
      - line: "INFO:torchtune.utils._logging:Saving checkpoint. This may take some time. Retrieving full model state dict..."

  - event: save_returned
    match: 'Saving asynchronous checkpoint took (?<duration>[\d.]+) secs'
    confirmed: never
    examples:
      - line: "INFO:torchtune.utils._logging:Saving asynchronous checkpoint took 1.50 secs"
        gives: {duration: 1.5}

  - event: save_done
    contains: ["Saving checkpoint took ", "Checkpoint saved in "]
    match: '(?:took|saved in) (?<duration>[\d.]+) sec'
    weak: true
    examples:
      - line: "INFO:torchtune.utils._logging:Saving checkpoint took 24.50 secs"
        gives: {duration: 24.5}
      - line: "INFO:torchtune.utils._logging:Checkpoint saved in 24.50 seconds."

  # Some recipes log only the files. The recipe's state is the last file of every checkpoint but the final one.
  - event: save_done
    contains: ["Recipe checkpoint of size ", "Saving final epoch checkpoint."]
    also: true
    examples:
      - line: "INFO:torchtune.utils._logging:Recipe checkpoint of size 0.16 GiB saved to /out/recipe_state/recipe_state.pt"

  - event: end
    contains: Saving final epoch checkpoint.
    examples:
      - line: "INFO:torchtune.utils._logging:Saving final epoch checkpoint."

  - event: eval_done
    match: 'Validation loss: (?<validation_loss>\S+)$'
    weak: true
    examples:
      - line: "INFO:torchtune.utils._logging:Validation loss: 1.3500"
        gives: {validation_loss: 1.35}
