name: generic
description: >-
  Custom training loops that log as text, key=value pairs, JSON or a tqdm bar. A line counts as a step if it
  has both a counter and a training loss.
priority: 20
lines_to_identify: 2
late_reports: true
silent_saves: true
periodic_saves: false
silent_end: true
advice:
  steps: Print the step and the loss on one line, and flush it.
  saves: Print "saved checkpoint to PATH" after each checkpoint.
  restores: Print "resuming from step N" after loading a checkpoint.

# Scripts combine any name for the loss with any counter and any way of printing time. So one line passes through
# several rules with `also`, each of which reads one part of it, and a step rule then puts the parts together:
#
#   Epoch 3/10 | iter 200/500 | loss 0.41 | val loss 0.52 | 0.25 sec/batch
#
#   "Evaluations that print a loss"  sets validation_loss and _shows_result
#   "The training loss"              sets _loss and _shows_training
#   "Printed times"                  sets _step_secs
#   "The end of an evaluation"       reports an evaluation, because of _shows_result
#   "Steps"                          reads the counter, and reports a step with _loss and _step_secs
#
# A training loss with no counter goes on to "Epochs", which hands it to `generic-epochs`. The sections on bars,
# launches, the end of training and checkpoints each stand alone. To add a wording, extend the pattern of its section
# and add an example.
#
# These variables describe the current line:
#   _is_other_loss     its loss is not that of a training step
#   _shows_training    it has a training loss
#   _has_headline      `_loss` is the job's loss
#   _shows_result      it has the result of an evaluation
#   _shows_epoch_end   it has the training loss of a whole epoch
#   _secs              the duration that it prints, or 0
#   _shows_epoch_time  that duration is an epoch's
#   _shows_elapsed     that duration covers all the steps since an earlier line
#   _interval_secs     the part of that duration since the previous one, or -1
#   _step_secs         the time of one step, or -1
# These describe the process so far:
#   _has_trained       it has printed a step or an epoch
#   _was_restored      it has loaded a checkpoint
#   _step_lines        how many step lines it has printed
#   _uncounted_lines   how many training losses it has printed with no counter
#   _has_step_times    its step lines print times, or are a bar
#   _has_heading       it has announced an epoch, so `epoch` is not another profile's
#   _ended_epoch       the last epoch whose training loss it has printed
#   _evaluated_epoch   the last epoch that it has evaluated
#   _is_evaluating     an evaluation has begun, and has printed no result
#   _is_saving         a checkpoint has begun, and nothing has followed
#
# Three idioms make up for what patterns and formulas lack:
# - With `needs: _number`, `^.*?(?:A|B(?<_number>\d))` means "B, unless A comes first", and
#   `^(?:.*A|.*B(?<_number>\d))` means "B, unless A is anywhere in the line".
# - `(a > b) + (a < b)` means that a and b differ.
# - `1 + (loss < 0)` holds if any profile has read a loss. That shows training where another profile reads the steps.
#
# Several `contains` texts omit a word's first letter (`aved`), so that they match in upper and lower case.
rules:
  # Forget the previous line.
  - event: values
    contains: &loss_or_epoch [loss, Loss, LOSS, ross-entropy, xent, poch, ime elapsed, "lapsed time:", ime taken]
    derive:
      _is_other_loss: "0"
      _shows_training: "0"
      _has_headline: "0"
      _shows_result: "0"
      _shows_epoch_end: "0"
      _shows_epoch_time: "0"
      _shows_elapsed: "0"
      _secs: "0"
      _step_secs: 0 - 1
      _interval_secs: 0 - 1
    also: true
    weak: true
    examples:
      - line: step 120 loss 2.3
        gives: {_shows_training: 0}

  # ---- Progress bars ----

  # All redraws of an evaluation's progress bar may reach the log at once, when the bar closes. So only the 100% redraw
  # is used, and the next rule ignores the others. A label with a decimal number before the word is a training bar's,
  # as in `loss 0.4, val loss 0.5`.
  - event: eval_done
    bar: {label: "*"}
    match: '(?i)^[^|.]*\b(?:val|valid\w*|eval\w*|test(?:ing)?|dev|inference|predicting)\b[^|=]*100%\|.*?\[(?:(?<_hours>\d+):)?(?<_minutes>\d+):(?<_seconds>\d+)'
    when: _has_trained
    derive: &evaluation_bar
      duration: 3600 * or(_hours, 0) + 60 * _minutes + _seconds
      _hours: "0"
      _minutes: "0"
      _seconds: "0"
      _is_evaluating: "0"
    also: true
    weak: true
    examples:
      - line: "Validating: 100%|██████████| 8/8 [00:02<00:00,  3.95it/s, loss=0.41]"
        gives: {duration: 2}

  - event: ignore
    bar: {label: "*"}
    match: '(?i)^[^|.]*\b(?:val|valid\w*|eval\w*|test(?:ing)?|dev|inference|predicting|sanity)\b[^|=]*(?:%\||\dit \[).*\]\s*$'
    weak: true
    examples:
      - line: "Testing:  38%|███▊      | 3/8 [00:01<00:01,  3.95it/s, loss=0.41]"

  # A bar that counts epochs is left to `generic-epochs`, unless there are steps inside them.
  - event: values
    bar: {label: "*"}
    match: '(?i)^\W*(?:train(?:ing)?\W*)?epochs?\W*\d+%\|.*?\| *\d+/(?<total_epochs>\d+)'
    derive: {_has_epoch_bar: "1", _has_step_times: "1", _has_trained: "1"}
    weak: true
    examples:
      - line: "Epoch:  30%|███       | 3/10 [00:30<01:10, 10.00s/it]"
        gives: {total_epochs: 10}

  # The bar inside it.
  - event: step
    bar: {label: "*", mean_rate: true}
    match: '(?i)^\W*(?:iteration|step)s?\W*\d+%'
    when: _has_epoch_bar
    per_epoch: true
    fields: &bar_fields
      epoch: &epoch [epoch, Epoch, EPOCH, "Epoch[", "epoch["]
      _bar_loss: [train_loss, train/loss, total_loss, loss, Loss, step_loss, batch_loss, avg_loss, Loss_G, loss_G, g_loss]
      learning_rate: &rate [lr, learning_rate, LR, learning rate, Lr]
      gradient_norm: &norm [grad_norm, gradient_norm, grad norm, gnorm, norm]
    derive: &drew_bar
      <<: &stepped_line
        _has_trained: "1"
        _step_lines: or(_step_lines, 0) + 1
        _is_evaluating: "0"
        _is_saving: "0"
      epoch: epoch
      _has_training_bar: "1"
      _has_step_times: "1"
      # Within an epoch, a shorter loop that prints the same lines is validation, so its loss is left out.
      _epoch_length: &epoch_length max(total_steps, if(1 - (epoch > _last_epoch) - (epoch < _last_epoch), _epoch_length))
      _last_epoch: epoch
      loss: if(or(total_steps > _epoch_length - 1, 1), _bar_loss)
    examples:
      - line: "Iteration:  25%|██▌       | 10/40 [00:03<00:10,  2.85it/s]"
        gives: {step: 10}

  # A bar that is labelled with an epoch or as training, or that shows a loss. A loss that was printed after the bar
  # counts only if the bar has no label.
  - event: step
    bar: {label: "*", mean_rate: true}
    match: |-
      (?ix) ^\W* (?:train(?:ing)?\W*)? epoch \W* \d
      | ^\W* train(?:ing)? (?:\W*(?:step|iter\w*|batch\w*|progress|model|loop)s?)? \W* \d
      | (?:\b|(?:train|step|batch|total|avg|mean|running|\bg)_) loss (?:_g)? [:=\s]\s* (?:-?\d*\.\d|\d+\b|\d+e|nan|tensor) .* \]
      | ^ \s* \d+%\| .* \] .* \b loss [:=\s]\s* -?\d*\.\d
    per_epoch: true
    fields: *bar_fields
    other_fields: true
    throughput_fields: all
    derive: *drew_bar
    examples:
      - line: "Epoch 2/5:  25%|██▌       | 10/40 [00:03<00:10,  2.85it/s, loss=1.25, lr=0.001]"
        gives: {step: 10, epoch: 2, total_epochs: 5, loss: 1.25, learning_rate: 0.001}
      - line: "Train:  25%|██▌       | 10/40 [00:03<00:10,  2.85batch/s]"

  # Between training bars, a bar with no label and no loss is an evaluation, unless it counts the epochs or their steps.
  - event: eval_done
    bar: {}
    match: '100%\|.*?\| *(?<_bar_total>\d+)/.*?\[(?:(?<_hours>\d+):)?(?<_minutes>\d+):(?<_seconds>\d+)'
    when: _has_training_bar * ((_bar_total > epoch + 1) + (_bar_total < epoch - 1)) * (_bar_total - or(_epoch_length, 0))
    derive: *evaluation_bar
    weak: true
    examples:
      - line: "100%|██████████| 80/80 [00:20<00:00,  4.00it/s]"
        gives: {duration: 20}

  # Any other progress bar, such as a download's, ends here so that later rules do not misread it. It may still time the
  # epochs. Text that was printed after the bar, on the same line, is read.
  - event: values
    bar: {label: "*"}
    match: '\[(?:(?<_hours>\d+):)?(?<_minutes>\d+):(?<_seconds>\d+)[<,].*\]\s*$'
    derive:
      _longest_bar_secs: max(_longest_bar_secs, max(0.5, 3600 * or(_hours, 0) + 60 * _minutes + _seconds))
      _hours: "0"
      _minutes: "0"
      _seconds: "0"
    weak: true
    examples:
      - line: "model.safetensors:  25%|██▌       | 10/40 [00:03<00:10,  2.85it/s]"
        gives: {_longest_bar_secs: 3}

  # ---- Other programs, settings and launches ----

  # Networking, trading and engineering programs also print a "loss".
  - event: ignore
    contains: &any_loss [loss, Loss, LOSS, ross-entropy, xent]
    match: '(?i)\b(?:stop|packet|signal|insertion|head|heat|power|pressure)[ _-]loss|\bprofit|\brtt|loss\W+[\d.]+ ?(?:%|dB|[km]w\b)'
    weak: true
    examples:
      - line: "step 4: link b, packet loss high, loss: 0.25"

  # The planned length of training. A later `epochs: 5` is another run's only once this one is nearly done.
  - event: values
    contains: [max_steps, max_iter, max_train_steps, total_steps, "; iters: "]
    match: '\b(?:max_steps|max_iters?|max_train_steps|total_steps|Total epochs: \d+; iters)["'']?\s*[:=]\s*(?<_planned_steps>\d[\d_,]*)'
    also: true
    weak: true
    examples:
      - line: "config: lr=0.01 batch_size=32 max_steps=150"
        gives: {_planned_steps: 150}
      - line: "Total epochs: 12; iters: 60000."
        gives: {_planned_steps: 60000}

  - event: values
    contains: pochs
    match: '(?i)(?:(?:^|[^\w\s\#.-]\s*|\d\s+|- |INFO\s+|\b(?:n|nb|num|max|total|train|num_train|number of)[ _])epochs)["'']?\s*[:=]\s*(?<total_epochs>\d+)(?:[^\d./]|$)'
    when: 1 - or(_has_trained, 0) + or(epoch > total_epochs - 2, 0)
    also: true
    weak: true
    examples:
      - line: "Total epochs: 90"
        gives: {total_epochs: 90}

  # The arguments that `argparse` prints. Their names, such as `loss_weight` and `resume`, must not reach later rules.
  - event: start
    contains: Namespace(
    derive: &launched {_has_trained: _has_trained * 0, _epoch_length: "0", _longest_bar_secs: "0", _is_evaluating: "0", _is_saving: "0"}
    weak: true
    examples:
      - line: "Namespace(batch_size=32, loss=1, step=10, resume='last.pt')"

  # "Start training epoch 3" is printed each epoch, so the words must end the line or go on in one of these ways.
  - event: train_start
    contains: [tart training, tart Training, tarting training, tarting Training, egin training, eginning training, raining started]
    match: '(?i)\b(?:(?:start|starting|begin|beginning) training(?: loop)?|training started)(?:\W*$| for (?<total_epochs>\d+) epoch| (?:from|with) )'
    derive: *launched
    weak: true
    examples:
      - line: Start training for 90 epochs
        gives: {total_epochs: 90}
      - line: "INFO - Starting training..."

  # ---- Evaluations that print a loss ----

  # The progress of an evaluation. The mean time of its batches gives its duration.
  - event: eval_start
    contains: &evaluation [Val, Eval, EVAL, Test, alidat, valuat, "val ", val_, valid_, test_, "test ", " Dev ", Dev set, dev_]
    match: |-
      (?ix) (?:^|[^\w./-]) (?:val|valid|validat\w+|eval|evaluat\w+|test|testing)
      (?: [\s:)\]]* (?: (?:epoch[\s:]*)? \[\d+(?:/\d+)?\]\s* | epoch[\s:]*\d+\s* )? \[
        | \W+ batch\W+ | \W+ epoch\W+\d+(?:/\d+)?\W+ (?:batch|iter|step)\W+ )
      \s* (?<_batches>\d+) \s*/\s* \d+
      (?: .*? \btime[:\s]+ [\d.]+ \s* \(\s* (?<_batch_secs>[\d.]+) \) )?
    when: _has_trained
    derive: {_is_evaluating: "1", _evaluation_secs: (_batches + 1) * _batch_secs}
    weak: true
    examples:
      - line: "Test: [ 99/196]\tTime 0.210 (0.200)\tLoss 1.2000 (1.3000)\tAcc@1 70.0 (69.5)"
        gives: {_evaluation_secs: 20}

  # On a line that is labelled as an evaluation before its first loss, a plain "loss" is the validation loss.
  - event: values
    contains: *any_loss
    match: |-
      (?ix) ^ (?: .* train(?:ing)?[\s_/]*loss | (?:.*it/s\])? .*? (?:
        loss | (?:^|\W) (?:val|valid|validation|eval|test|dev) \s+ loss | (?:^|\W) (?:val|valid|eval|test)(?:\stime)?\W+\d+\.\d | \btrain(?:ing)?[\s_/]acc
        | (?: (?:^|[^\w./-]) (?:val|valid|validat\w+|eval|evaluat\w+|test|testing|dev) (?:[^\w./-]|\.\s|_(?:epoch|step|iter))
          | Saving\ dict\ for ) .*? (?<_number>\d) ) )
    fields:
      validation_loss: [val_loss, eval_loss, test_loss, valid_loss, validation_loss, loss, Loss]
    needs: _number
    derive: {_is_other_loss: "1", _shows_result: "1"}
    also: true
    weak: true
    examples:
      - line: "Validation: epoch 3, loss: 0.4100, accuracy: 0.8800"
        gives: {validation_loss: 0.41}
      - line: "Saving dict for global step 12: global_step = 12, loss = 0.9"

  # A line with a validation loss may also report a step. Some scripts repeat the latest validation loss on every step
  # line, so only a changed value counts as a new evaluation. NaN compares with nothing, so any value counts once the
  # training loss is NaN.
  - event: values
    contains: *any_loss
    match: |-
      (?ix) (?: (?:\b|_) (?:val|valid|validation|eval|test|dev) [\s_/.-]* loss | loss[/_](?:val|valid|validation|eval|test) )
      ["']? \s* [:=]? \s* (?<validation_loss> -?\d*\.\d+(?:e[-+]?\d+)? | nan )
    when: or((validation_loss > _result) + (validation_loss < _result) + (1 - (or(loss, 0) > 0 - 1000000)), 1)
    derive: {_result: validation_loss, _shows_result: "1"}
    also: true
    weak: true
    examples:
      - line: "step 100 | val_loss 0.6250 | val_acc 0.75"
        gives: {validation_loss: 0.625}

  # ---- The training loss ----

  # A line about a checkpoint or the best result repeats an earlier step and its loss.
  - event: values
    contains: *any_loss
    match: |-
      (?ix) ^.*? (?: loss | \b (?:
        (?:best|lowest|min|minimum|final) [\s_] (?:\w+[\s_])? (?:loss|model|epoch|step|iter|result|checkpoint)
        | (?:saved|saving|loaded|loading|resum\w+|restor\w+|early\ stop\w*) \b[^/.] ) .*? (?<_number>\d) )
    needs: _number
    derive: {_is_other_loss: "1", _shows_result: "0"}
    also: true
    weak: true
    examples:
      - line: "New best model at step 500, loss 0.31"

  # The headline loss: the first one that is plain, the total or the training loss, or else one that is averaged or a
  # generator's. A plain loss is one that no word qualifies, as "val" or "aux" would.
  - event: values
    contains: *any_loss
    match: |-
      (?ix) ^ (?:
        .*? (?: (?:\b|_) (?:train(?:ing)?|trn?) [\s_/.:-]* (?:(?:total|avg|average|mean|batch|epoch|step|running)[\s_/.-]*)? loss
          | (?: ^\s* | [^\w\s./?&-]\s* | [./-]\s+ | \b\d+[a-z]{0,4}\s+ | /\w+\s+ | \t | \b(?:INFO|with)\s+ )
            (?:(?:total|tot|all|overall)[\s_/.-]*)? loss (?:[_/](?:train|total|tot|all)|\s\(?train\)?)? )
        | .*? (?: ^\s* | [^a-z\s_./-]\s* | [./-]\s+ )
          (?: (?:avg|average|mean|running|batch|epoch|step|cur|current|lm|g|gen|generator)[\s_/.-]* loss
            | loss[_/](?:avg|mean|value|g) | (?:train-)?cross-entropy | xent ) )
      (?: \s (?:\([^)]*\)\s)? (?:at|after|for|in|of) \s \w+ \s \d+ )?
      ["']? (?: \s*[:=]+ | \s+(?:is|of) | \s ) \s* ["'\[]* (?:tensor\(\[?|np\.float\d+\(|array\()?
      (?<_loss> [-+]? (?: [\d,]*\.\d+(?:e[-+]?\d+)? | \d+e[-+]?\d+ | (?:nan|inf(?:inity)?)\b | \d[\d,]*\.?(?:[\s;|)\]}"']|,\D|$) ) )
    when: 1 - _is_other_loss
    derive: {_shows_training: "1", _has_headline: "1"}
    also: true
    weak: true
    examples:
      - line: "Iteration: 7  mlm_loss : 7.2  nsp_loss : 0.7  total_loss : 7.9"
        gives: {_loss: 7.9}
      - line: "epoch 3 | val loss 0.9 | l1 loss 0.1 | loss 0.4"
        gives: {_loss: 0.4}
      - line: "step=3 train.loss=1,234.5"
        gives: {_loss: 1234.5}
      - line: "Average loss at step 2000: 1.5"
        gives: {_loss: 1.5}
      - line: "step=3 loss=888 lr=0.1"
        gives: {_loss: 888}
      - line: "step=3 train_loss=nan"
        gives: {_loss: NaN}
      - line: "[0/5][50/200] Loss_D: 0.9000 Loss_G: 2.5000"
        gives: {_loss: 2.5}

  # A loss of any other name shows training too, unless it is an evaluation's, a setting, or part of a URL or a query.
  # If a second one follows, neither is the job's loss.
  - event: values
    contains: *any_loss
    match: |-
      (?ix) ^.*? (?:
        (?:\b|_) (?:val|valid|validation|eval|evaluation|test|testing|dev|v) [\s_/.-]+ (?:\w+[\s_/.-]+){0,3} \w* loss
        | (?:val|valid|test) loss | loss [\w/]*? (?:val|test|dev)
        | weight\w* \W+ \w* loss | loss (?:\s|\w*) (?:weight|scal|coef|lambda|factor|alpha|beta|gamma|ratio|rate|thresh|margin|time)
        | \b (?:lambda|weight|w|alpha|beta|coef) _ \w* loss | [?&]loss | \bset\s+loss
        | loss [\w/]* ["']? (?: \s*[:=]+ | \s+is | \s ) \s* (?:tensor\(\[?)? (?<_loss> -?\d*\.\d+(?:e[-+]?\d+)? | nan\b )
          (?: .*? loss [\w/]* \W+ (?<_second_loss>\d) )? )
    needs: _loss
    when: 1 - _is_other_loss - _shows_training
    derive: {_shows_training: "1", _has_headline: "or(_second_loss < 0, 1)", _second_loss: 0 - 1}
    also: true
    weak: true
    examples:
      - line: "step 7 | reconstruction loss 0.52"
        gives: {_loss: 0.52, _has_headline: 1}
      - line: "step 7 policy_loss=0.52 value_loss=1.5"
        gives: {_has_headline: 0}

  # ---- Printed times ----

  # Only labels that clearly mean time per step are read. A plain "time" could cover a step, a logging interval or the
  # whole run, unless a running mean or the time for data follows it.
  - event: values
    contains: *any_loss
    match: |-
      (?ix) (?: \b (?:avg_)? (?:step|iter|iteration|batch) [\s_-]? (?:time|cost) (?:_s|_sec|\s?\(s\))?
          | \b (?:time|s|secs?|seconds) (?:/|[\s_]per[\s_]) (?:step|it|iter|iteration|batch) | \bdt )
        ["']? [:=\s]+ (?:[\d.]+\s*\(\s*)?? (?<_after>\d[\d.]*(?:e-\d+)?) (?:[^\d.:]|$)
      | (?<_before>\d[\d.]*) \s? (?:s|secs?|seconds) / (?:step|it|iter|iteration|batch) \b
    when: _shows_training
    derive: {_step_secs: "or(_after, _before)"}
    also: true
    weak: true
    examples:
      - line: "global step 10: loss = 2.5 (1.250 sec/step)"
        gives: {_step_secs: 1.25}
      - line: "step: 10, loss: 2.5, avg_reader_cost: 0.01 sec, avg_batch_cost: 0.25 sec"
        gives: {_step_secs: 0.25}

  - event: values
    contains: *any_loss
    match: |-
      (?ix) (?:^|[^a-z\s_]\s*|\t|\bbatch[\s_]?) (?:time|BT) [:\s]+
      (?: [\d.]+ s? \s* \(\s* (?<_mean_secs>[\d.]+) s? \) | (?<_last_secs>[\d.]+) s? [\s,|]+ data )
    when: _shows_training
    derive: {_step_secs: "or(_mean_secs, _last_secs)"}
    also: true
    weak: true
    examples:
      - line: "Epoch: [3][ 100/5005]\tTime 0.310 (0.300)\tLoss 2.1000e+00 (2.3000e+00)"
        gives: {_step_secs: 0.3}

  - event: values
    contains: *any_loss
    match: |-
      (?ix) \b (?: (?:step|iter|iteration|batch)[\s_-]?(?:time|avg) | time(?:/|[\s_]per[\s_])(?:step|it|iter|iteration|batch) | dt
          | (?:\d\s+|\b[,|]\s*|\s\|\s*) time )
        ["']? [:=\s]+ (?<_ms_with_unit>[\d.]+) \s? ms
      | \b (?: ms/(?:batch|step|it|iter) | (?:step|iter|batch|dt)[\s_]?(?:time)?(?:_ms|\s?\(ms\)) ) ["']? [:=\s]+ (?<_ms_after>[\d.]+)
      | (?<_ms_before>[\d.]+) \s? ms (?: /(?:batch|step|it|iter) \b | \s\|\s \S+\sbf16\sMFU )
    when: _shows_training
    derive: {_step_secs: "or(_ms_with_unit, or(_ms_after, _ms_before)) / 1000"}
    also: true
    weak: true
    examples:
      - line: "step 4/21400 | loss: 8.9 | dt: 487.50ms"
        gives: {_step_secs: 0.4875}
      - line: "iter 40: loss 3.1 bits, time 62.50ms"
        gives: {_step_secs: 0.0625}
      - line: "| epoch   1 |   200/  726 batches | lr 0.10 | ms/batch 134.00 | loss  6.07"
        gives: {_step_secs: 0.134}
      - line: "step   40/500 | loss 4.100000 (+0.10z)| norm 1.2000 (-0.20z)| lr 6.00e-04 | 250.00 ms | 41.2% bf16 MFU | 262144 tok/s"
        gives: {_step_secs: 0.25}

  # LitGPT times one of the iterations whose gradients a step accumulates.
  - event: values
    contains: "| iter time: "
    match: 'iter (?<_iterations>\d+) step (?<_updates>\d+)'
    derive: {_step_secs: _step_secs * _iterations / _updates}
    also: true
    weak: true
    examples:
      - line: "Epoch 1 | iter 32 step 2 | loss train: 1.712, val: n/a | iter time: 500.00 ms (step)"

  - event: values
    contains: *any_loss
    match: |-
      (?ix) \b (?:it|iters?|steps?|batches) (?:/|_per_) (?:s|sec|second) ["']? \s*[:=]\s* (?<_rate_after>[\d.]+)
      | (?<_rate_before>[\d.]+) \s? (?:it|iters?|steps?|batches) / (?:s|sec) \b
    when: _shows_training * (_step_secs < 0)
    derive: {_step_secs: "1 / or(_rate_after, _rate_before)"}
    also: true
    weak: true
    examples:
      - line: "(step=0002500) Train Loss: 0.2220, Train Steps/Sec: 4.00"
        gives: {_step_secs: 0.25}

  # The next two rules say what the duration that the third reads may be used for.
  - event: values
    contains: *any_loss
    match: '(?i)elapsed|uptime|\btrain_time|\(\d[\d.]* sec\)'
    derive: {_shows_elapsed: "1"}
    also: true
    weak: true
    examples:
      - line: "loss = 2.3, step = 200 (12.500 sec)"

  - event: values
    contains: [poch, ime elapsed, "lapsed time:", ime taken]
    match: |-
      (?ix) ^\W* (?:time\ elapsed|elapsed\ time|time\ taken) :
      | (?:^|[^a-z\s]\s*|\b(?:INFO|this|training|finished|completed)\s+) epoch (?:\W*\d+(?:\s*/\s*\d+)?)? [\W_]*
        (?:took|finished|completed?|done|ended|(?:train(?:ing)?[\s_])?time|duration|in\ \d)
      | \btime\ (?:taken\ )?(?:for|per)\ (?:1\ |this\ )?epoch | \bend\ of\ epoch
    when: or(_has_trained, 0) + _shows_training + or(epoch + 1, 0)
    derive: {_shows_epoch_time: "1"}
    also: true
    weak: true
    examples:
      - line: "Epoch 3 finished in 1m 30s"

  # Dates, times of day and hours on their own are matched, and left unread.
  - event: values
    contains: *loss_or_epoch
    match: |-
      (?ix) ^ (?: .*? \b (?:elapsed(?:[\s_]time)?|uptime|train_time)
        | .*? (?:^|[^a-z\s_]\s*|\t) (?:(?:epoch|train|training|total)[\s_])? (?:time|duration) (?:[\s_](?:taken|cost|used|spent|consumed))?
        | .*? \b (?:took|(?:finished|completed?|done|ended)\ in|time\ (?:taken\ )?(?:for|per)\ (?:\w+\ )?epoch(?:\ \d+)?(?:\ is)?) )
      (?:\s?\(s\))? ["']? [:=\s]+
      (?: \d+[-/] | (?:0[1-9]|[12]\d):\d\d:\d\d | [\d.]+\s?(?:ms|hours?|hrs?|days?)\b
        | (?: (?:(?<_hours>\d+)[:h]\s*)? (?<_minutes>\d[\d.]*) (?::|\s?m(?:in[a-z]*)?\s*) )? (?<_seconds>\d[\d.]*)?
          (?: s | [^\w.:] | \.\D | \.?$ ) )
      | [(\[] (?<_bracketed_seconds>\d[\d.]*) \s? s(?:ec)? [)\]]
    when: _shows_training + _shows_epoch_time
    derive:
      _secs: 3600 * or(_hours, 0) + 60 * or(_minutes, 0) + or(_seconds, 0) + or(_bracketed_seconds, 0)
      _hours: "0"
      _minutes: "0"
      _seconds: "0"
      _bracketed_seconds: "0"
      _prints_durations: if(_secs, 1)
    also: true
    weak: true
    examples:
      - line: "Epoch 3 | train loss 0.41 | Time: 1m 30s"
        gives: {_secs: 90}
      - line: "step 200 | loss 0.41 | elapsed 1:02:03"
        gives: {_secs: 3723}

  # A duration may be that of the last interval, or the total so far. It is taken for the total if it leaps, or if it
  # has never fallen and keeps rising.
  - event: values
    contains: *loss_or_epoch
    when: _secs
    derive: &interval
      # Compare the duration with the previous one, which `_printed_secs` holds. A coarse total may stand still.
      _stands_still: (1 - or(_has_fallen, 0)) * or(1 - (_secs > _printed_secs) - (_secs < _printed_secs), 0)
      _before_secs: or(_printed_secs, _secs)
      _printed_secs: _secs
      _has_fallen: max(_has_fallen, _secs < _before_secs)
      _rises: or(_rises, 0) + (_secs > _before_secs)
      # Once it is the total, it stays so until it falls.
      _keeps_rising: (1 - _has_fallen) * ((_secs > 1.1 * _before_secs) + (_rises > 3))
      _is_total: (1 - (_secs < _before_secs)) * (or(_is_total, 0) + _keeps_rising + (_secs > 1.5 * _before_secs) > 0)
      _interval_secs: (1 - _stands_still) * (_secs - _is_total * _before_secs)
    also: true
    weak: true
    examples:
      - line: "Epoch 3 | train loss 0.41 | Time: 1m 30s"

  # ---- The end of an evaluation ----

  # An evaluation that prints only its result is charged the time since the previous step. If the steps are epochs, a
  # result that comes before its epoch's training loss would be charged that whole epoch, so it is left out.
  - event: eval_done
    contains: *any_loss
    when: _shows_result * (or(_step_lines, 0) + or(_is_evaluating, 0) + or(or(step_hint, epoch) < _ended_epoch + 1, 1 - _shows_training))
    fields: &results
      step_hint: [global_step, step, Step, iter, Iter, iteration, Iteration, steps, num_updates, STEP, epoch, Epoch]
      eval_accuracy: [val_acc, val_accuracy, eval_accuracy, val acc, Val Acc, test_acc, val/acc]
      eval_precision: [val_precision, eval_precision, precision, Precision]
      eval_recall: [val_recall, eval_recall, recall, Recall]
      eval_f1: [val_f1, eval_f1, f1, F1]
      _accuracy: [accuracy, Accuracy, acc]
    derive:
      validation_loss: validation_loss
      eval_accuracy: if(_is_other_loss, _accuracy)
      duration: if(_evaluation_secs, _evaluation_secs)
      _evaluation_secs: "0"
      _is_saving: "0"
      _evaluated_epoch: epoch
      _is_evaluating: "0"
    also: true
    weak: true
    examples:
      - line: "step 100 | val_loss 0.6250 | val_acc 0.75"
        gives: {step_hint: 100, eval_accuracy: 0.75}

  # ---- Steps ----

  # open_clip counts samples and not steps, so its wait for data is read as a share.
  - event: step
    contains: " Batch (t): "
    match: 'Train Epoch: (?<epoch>\d+) \[ *(?<step>\d+)/(?<total_steps>\d+) .*Batch \(t\): [\d.]+(?:, (?<samples_per_second>[\d.e+]+)/s)?'
    per_epoch: true
    fields: {_waited: Data (t), _took: Batch (t), learning_rate: LR, loss: Loss}
    derive: {<<: *stepped_line, data_time_share: _waited / _took, samples_per_step: "1"}
    examples:
      - line: "Train Epoch: 2 [ 51712/3000320 (2%)] Data (t): 0.100 Batch (t): 0.400, 1280.00/s, 320.000/s/gpu LR: 0.000500 Logit Scale: 14.300 Contrastive_loss: 4.1000 (4.2000) Loss: 4.1000 (4.2000)"
        gives: {step: 51712, loss: 4.1, samples_per_second: 1280, data_time_share: 0.25}

  # The batch number follows the epoch, usually in brackets, as in PyTorch's examples and the scripts derived from them.
  # The field `_any_loss` only keeps `other_fields` from reporting another number as the job's loss.
  - event: step
    contains: *any_loss
    match: '(?i)(?:(?:\bepoch|\btrain)(?:\(train\))?:? *\[? *|(?:^|\s)\[)(?<epoch>\d+)(?:/(?<total_epochs>\d+))?(?:[\]\[\s,|:(]|\s-)+(?<step>\d+)(?: */ *(?<total_steps>\d+)|\])'
    when: _shows_training
    single_step_time: true
    per_epoch: true
    fields: &step_fields {_any_loss: &plain_loss [loss, Loss, train_loss, total_loss], learning_rate: *rate, gradient_norm: *norm}
    throughput_fields: all
    derive:
      <<: &stepped
        <<: *stepped_line
        epoch: epoch
        _epoch_length: *epoch_length
        _last_epoch: epoch
        loss: if(_has_headline * or(total_steps > _epoch_length - 1, 1), _loss)
        # The steps since the previous line, which may have been in the previous epoch.
        _new_steps: or(if(step > _last_step - 1, step - _last_step), step + max(0, total_steps - _last_step))
        _epoch_steps: or(_epoch_steps, 0) + _new_steps
        # A coarse elapsed time stands still for several lines.
        _steps: or(_untimed_steps, 0) + _new_steps
        _untimed_steps: _steps * _shows_elapsed * (1 - (_interval_secs > 0))
        _mean_step_secs: if(_shows_elapsed * (_interval_secs > 0), _interval_secs / _steps)
        _has_step_times: if((_step_secs > 0) + _shows_elapsed * (_interval_secs > 0), 1)
        step_time: or(if(_step_secs > 0, _step_secs), _mean_step_secs)
        _last_step: step
        # This is 0 if there are epochs, since the total is then only one epoch's.
        _steps_remain: or(epoch < 0, or(total_steps, _planned_steps) - step > _new_steps)
      # In `Data 0.01 (0.05)`, the mean is the epoch's so far. The increase of its total is this interval's wait.
      _counts_from_zero: max(_counts_from_zero, step < 1)
      _waited_before: or(_epoch_wait * (step > _waited_step), 0)
      _waiting_steps: or(if(step > _waited_step, step - _waited_step), step + max(0, total_steps - _waited_step))
      _waited_step: step
      _epoch_wait: if(_mean_data_time + 1, max(_waited_before, _mean_data_time * (step + _counts_from_zero)))
      data_time: (_epoch_wait - _waited_before) / _waiting_steps
    examples:
      - line: "Epoch: [3][ 100/5005]\tTime 0.31\tLoss 2.1000e+00 (2.3000e+00)"
        gives: {epoch: 3, step: 100, total_steps: 5005}
      - line: "Train Epoch: 1 [640/60000 (1%)]\tLoss: 1.500000"
        gives: {epoch: 1, step: 640}
      - line: "[2,  4000] loss: 1.300"
        gives: {epoch: 2, step: 4000}
      - line: "| epoch   1 |   200/  726 batches | lr 0.10 | ms/batch 134.03 | loss  6.07"
        gives: {epoch: 1, step: 200, total_steps: 726}
      - line: "[0/5][50/200] Loss_D: 0.9000 Loss_G: 2.5000"
        gives: {total_epochs: 5, step: 50}

  # A counter that comes with an epoch or a total may restart in each epoch, unless that total is the planned number of
  # steps. Of several counters, the one that is most likely to run through all epochs is used. A "batch"
  # after the letters "oss" of a loss is a batch size.
  - event: step
    contains: *any_loss
    match: &counter |-
      (?ix) ^ (?: .*? \b global[\s_]?(?:step|iter)s? | .*? (?:^|[^\w/.-]) (?:train[_/]|n_|num_|cur_)? (?:step|update)s?
        | .*? (?:^|[^\w/.-]) (?:train[_/]|n_|num_|cur_)? (?:iteration|iter|itr)s?
        | .*? \b batch[\s_](?:idx|id|index) | .*? ["']it["']
        | (?:(?:[^o]|o+[^os]|o+s[^so])*? [^\w/.-])? (?:it|(?:mini-?)?batch) )
      ["']? (?: \s\[\d+- | [\s:=\#\[(]* ) (?<step>\d+(?:[,_]\d\d\d)*) (?: \s*(?:/|of)\s* (?<total_steps>\d+(?:[,_]\d\d\d)*) | [^\w.] | \.\D | \.?$ )
    when: _shows_training * or(epoch + 1, total_steps) * or((total_steps < _planned_steps) + (total_steps > _planned_steps), 1)
    single_step_time: true
    per_epoch: true
    fields: &counter_fields {epoch: *epoch, _any_loss: *plain_loss, learning_rate: *rate, gradient_norm: *norm}
    other_fields: true
    throughput_fields: all
    derive: *stepped
    examples:
      - line: "Epoch [2/5], Step [10/40], Loss: 1.2500"
        gives: {step: 10, total_steps: 40, epoch: 2, total_epochs: 5}
      - line: "epoch: 1, batch: 9, global step: 410, loss: 1.25"
        gives: {step: 410}

  - event: step
    contains: *any_loss
    match: *counter
    when: _shows_training
    single_step_time: true
    fields: *counter_fields
    other_fields: true
    throughput_fields: all
    derive: &stepped_through_epochs
      <<: *stepped
      total_steps: &planned_steps or(total_steps, if(step < _planned_steps + 1, _planned_steps))
    examples:
      - line: step 120 loss 2.3
        gives: {step: 120}
      - line: "2026-03-01 10:00:05,123 INFO train: step=120 train_loss=nan lr=3e-4 q_value_mean=1.5"
        gives: {step: 120, learning_rate: 0.0003, q_value_mean: 1.5}
      - line: '{"level": "info", "step": 120, "loss": 2.3, "grad_norm": 0.7}'
        gives: {step: 120, gradient_norm: 0.7}
      - line: '{"train_loss": 0.25, "it": 400}'
        gives: {step: 400}
      - line: "step 120 | loss 2.3 | 35.1K tok/s | mfu 41.2% | data 12ms"
        gives: {tokens_per_second: 35100, mfu: 0.412, data_time: 0.012}

  # A count with no label, in brackets or at either end of the line, unless the line calls it something else.
  - event: step
    contains: *any_loss
    match: |-
      (?ix) ^.*? (?: (?:epoch|fold|rank|run|trial) \W* \d
        | (?: ^\s* | \[\s* | \)[\s\x08]+ ) (?<step>\d+) \s?/\s* (?<total_steps>\d+) (?: \] | [\s:,|]+ (?:train\S*\s)? loss | \s*$ ) )
    when: _shows_training
    single_step_time: true
    per_epoch: true
    fields: *step_fields
    throughput_fields: all
    derive: *stepped
    examples:
      - line: "loss: 2.300000  [   64/60000]"
        gives: {step: 64, total_steps: 60000}

  # An epoch, a count out of a total and a decimal number make a step, whatever that number is called.
  - event: step
    contains: poch
    match: |-
      (?ix) \b epoch [\s:\[]* (?<epoch>\d+) (?:/(?<total_epochs>\d+))? [\s,|\]\[-]+
      (?:iter|iteration|batch|step) [\s:\[]* (?<step>\d+) / (?<total_steps>\d+) \W .* [\s:=] \d+\.\d
    when: (1 - _is_other_loss) * (1 - _shows_result)
    per_epoch: true
    other_fields: true
    throughput_fields: all
    derive: *stepped
    examples:
      - line: "[epoch: 7/200, iter: 25/400] total: 1.350000"
        gives: {epoch: 7, step: 25, total: 1.35}

  # ---- Steps of widely copied scripts ----

  # ESPnet's ranges of batches.
  - event: step
    contains: "epoch:train:"
    match: '(?<epoch>\d+)epoch:train:\d+-(?<step>\d+)batch'
    when: _shows_training
    per_epoch: true
    fields: {<<: *step_fields, iter_time: iter_time}
    other_fields: true
    derive:
      <<: *stepped
      # Its `iter_time` is the time for data alone.
      data_time: iter_time
      step_time: 0 - 1
    examples:
      - line: "INFO: 2epoch:train:101-200batch: iter_time=0.020, forward_time=0.100, loss_ctc=60.5, loss=50.5"
        gives: {epoch: 2, step: 200, data_time: 0.02}

  # The metric writer of JAX's training libraries puts the step alone in brackets.
  - event: step
    contains: logging_writer.py
    match: '\] \[(?<step>\d+)\] .*loss'
    when: _shows_training
    fields: *step_fields
    other_fields: true
    throughput_fields: all
    derive: *stepped_through_epochs
    examples:
      - line: "I0301 10:00:00.000000 1402 logging_writer.py:48] [300] steps_per_sec=7.5, train_loss=0.25"
        gives: {step: 300}

  # Fast-LLM. Its evaluations print the same line, up to the learning rate.
  - event: step
    contains: " tflop/s (model) | "
    match: 'iteration +(?<step>\d+)/ *(?<total_steps>\d+) .*\| learning rate: '
    fields: {step_time: step time, learning_rate: learning rate, gradient_norm: grad norm, loss: language model loss}
    units: {step_time: ms}
    throughput_fields: all
    derive: {<<: *stepped_line, _has_step_times: "1"}
    examples:
      - line: "Training @ iteration     20/   500 | consumed tokens:  1,310,720 | step time: 800.00 ms | throughput: 400.00 tflop/s (model) | 520.00 tflop/s (hardware) | learning rate: 3.000e-04 | loss scale:     1 | language model loss: 6.50000"
        gives: {step: 20, step_time: 0.8, loss: 6.5, tflops: 400, consumed_tokens: 1310720}

  # MXNet, BasicSR, and the CycleGAN and pix2pix scripts have many descendants, and need not print the word "loss".
  - event: step
    contains: "]\tSpeed: "
    match: 'Epoch\[(?<epoch>\d+)\] Batch \[(?:\d+-)?(?<step>\d+)\]'
    per_epoch: true
    other_fields: true
    throughput_fields: all
    derive: *stepped_line
    examples:
      - line: "Epoch[2] Batch [20-40]\tSpeed: 800.00 samples/sec\taccuracy=0.500000"
        gives: {epoch: 2, step: 40, samples_per_second: 800}

  - event: step
    contains: ["time (data): "]
    match: 'iter: *(?<step>\d[\d,]*\d|\d), lr:\((?<learning_rate>[^,)]+).*time \(data\): (?<step_time>[\d.]+)(?: \((?<data_time>[\d.]+)\))?'
    fields: {loss: [l_total, l_pix, l_g_pix]}
    other_fields: true
    derive: {<<: *stepped_line, _has_step_times: "1", total_steps: *planned_steps}
    examples:
      - line: "[sr..][epoch:  2, iter:  12,300, lr:(2.000e-04,)] [eta: 2:00:00, time (data): 0.400 (0.003)] l_pix: 2.5000e-02"
        gives: {step: 12300, loss: 0.025, step_time: 0.4, data_time: 0.003}

  - event: step
    contains: ", iters: "
    match: '\(epoch: (?<epoch>\d+), iters: (?<step>\d+), time: (?<step_time>[\d.]+)'
    single_step_time: true
    per_epoch: true
    other_fields: true
    derive:
      <<: *stepped_line
      _has_step_times: "1"
      # The setting `n_epochs` leaves out the epochs in which the learning rate decays.
      total_epochs: "0"
    examples:
      - line: "(epoch: 3, iters: 200, time: 0.250, data: 0.002) G_GAN: 0.900 G_L1: 30.000"
        gives: {epoch: 3, step: 200, step_time: 0.25, G_L1: 30}

  # ---- Evaluations that print no loss ----

  - event: eval_start
    contains: *evaluation
    match: |-
      (?ix) (?:^|[^\w\s./-]\s*|\s-\s|INFO\s+)
      (?: (?:start|starting|begin|beginning|run|running|computing) \s (?:the\s|to\s)? (?:validat\w+|eval|evaluat\w+|test|testing)
        | validating | evaluating | evaluate\W+(?:dev|val|valid|test) | testing | (?:validation|evaluation)\sstarted )
      (?: (?:\sloss)? \W*$ | ,\s | \s (?:the\s)? (?:model|net|network|on|at|for|epoch|step) \b [^=]* $ )
    when: &has_trained or(_has_trained, 1 + (loss < 0))
    derive: {_is_evaluating: "1", _is_saving: "0", _evaluated_epoch: epoch}
    weak: true
    examples:
      - line: start validation
      - line: "INFO - Evaluating on the dev set..."

  # Any metric on a line that is labelled as an evaluation, and the metrics that scripts compute only then.
  - event: eval_done
    contains: [Val, Eval, EVAL, Test, alidat, valuat, "val ", val_, valid_, test_, "test ", " Dev ", Dev set, dev_, ccuracy, Acc@, Prec@, PSNR, psnr, mAP, IoU, BLEU]
    match: |-
      (?ix) ^ (?: .* loss | .*? (?: best | \w+\.py\b:\d+:\s | \b(?:size|split|ratio|fraction)\b
        | (?: (?:^|[^\w./-]) (?:val|valid|validat\w+|eval|evaluat\w+|test|testing|dev) [\s_/:\])|-] .*?
            | (?:^|[^\w\s]\s*|INFO\s+) (?:accuracy|acc@1|prec@1|psnr|mAP|mIoU|BLEU|average\ precision) \b .*? )
          [\s:=] (?<_number> \d*\.\d+ | \d+\s?% ) ) )
    needs: _number
    when: or(_step_lines, 0) + or(_is_evaluating, 0) + or(or(step_hint, epoch) < _ended_epoch + 1, 1 + (loss < 0))
    fields: *results
    derive:
      duration: if(_evaluation_secs, _evaluation_secs)
      _evaluation_secs: "0"
      _is_saving: "0"
      _evaluated_epoch: epoch
      _is_evaluating: "0"
    also: true
    weak: true
    examples:
      - line: "Evaluation at step 500: WER 12.5"
        gives: {step_hint: 500}
      - line: " * Acc@1 70.100 Acc@5 89.500"

  # ---- Epochs ----

  - event: values
    contains: *loss_or_epoch
    match: '(?i)\b(?:epoch|ep|round)["'']?[\s:=\#\[(]*(?<epoch>\d+)(?:\s*(?:/|of)\s*(?<total_epochs>\d+)|[^\w.]|\.\D|\.?$)'
    when: _shows_training
    derive: {_shows_epoch_end: "1"}
    also: true
    weak: true
    examples:
      - line: "Epoch 3/10 - train loss: 0.4100 - acc: 0.88"
        gives: {epoch: 3, total_epochs: 10}

  # The scripts of DGCNN and its many descendants number their epochs without saying so.
  - event: values
    contains: ", loss: "
    match: '\bTrain (?<epoch>\d+), loss: '
    when: _shows_training
    derive: {_shows_epoch_end: "1"}
    also: true
    weak: true
    examples:
      - line: "Train 7, loss: 1.900000, train acc: 0.700000"
        gives: {epoch: 7}

  # A loss with no epoch belongs to the one of the latest heading, until that epoch's evaluation.
  - event: values
    contains: *any_loss
    when: _shows_training * _has_heading * or((epoch > _evaluated_epoch) + (epoch < _evaluated_epoch) + (epoch > _ended_epoch), 1)
    derive: {_shows_epoch_end: "1"}
    also: true
    weak: true
    examples:
      - line: "train Loss: 0.5100 Acc: 0.7500"

  # With no counter, a loss on a line about saving is the result that the checkpoint was chosen by.
  - event: values
    contains: [aved, aving]
    match: '(?i)loss.*\bsav(?:ed|ing)\b'
    when: or(_step_lines, 0) < 1
    derive: {_has_headline: "0"}
    also: true
    weak: true
    examples:
      - line: "INFO loss: 0.4100, saving the model"

  # A loop may print its loss with no counter at all. Such lines are unnumbered steps, as long as the log has
  # timestamps, and shows no other steps, epochs or bars. A line with `3/40` has a counter that no rule knows.
  # Other programs print a few losses too, so only a long run of them identifies training.
  - event: step
    contains: *any_loss
    match: '^(?:[^/]|\D/)*$'
    when: (time > 0) * _has_headline * (or(_step_lines, 0) < 1) * or(epoch < 0, 1) * or(_has_step_times < 0, 1) * (or(_longest_bar_secs, 0) < 0.1)
    fields: *step_fields
    throughput_fields: all
    derive:
      _uncounted_lines: or(_uncounted_lines, 0) + 1
      loss: if(_uncounted_lines > 20, _loss)
      _is_evaluating: "0"
      _is_saving: "0"
    also: true
    weak: true
    examples:
      - line: "INFO loss: 1.2500, grad_norm: 3.0"
        gives: {gradient_norm: 3, step: nothing}

  - event: values
    contains: *any_loss
    when: _has_headline * (_uncounted_lines > 20) * (_uncounted_lines < 23)
    derive: {_has_trained: "1"}
    also: true
    examples:
      - line: "INFO loss: 1.2500, grad_norm: 3.0"

  # If the script prints no durations, the longest bar since the previous epoch counts its batches or all the epochs.
  # An epoch with no bar before it shows that the epochs' lines are buffered, and the bars then say nothing of them.
  - event: values
    contains: *any_loss
    when: _shows_epoch_end * or((epoch > _ended_epoch) + (epoch < _ended_epoch), 1) * (_longest_bar_secs + 1) * or(1 - _prints_durations, 1)
    derive:
      _is_buffered: max(_is_buffered, _longest_bar_secs < 0.5)
      _secs: (1 - _is_buffered) * _longest_bar_secs
      _longest_bar_secs: "0"
      epoch_duration_seconds: if(_is_buffered * epoch_duration_seconds, 0)
    also: true
    weak: true
    examples:
      - line: "Epoch 3, loss: 0.4100"

  - event: values
    contains: *any_loss
    when: _secs * or(1 - _prints_durations, 1)
    derive: *interval
    also: true
    weak: true
    examples:
      - line: "Epoch 3, loss: 0.4100"

  - event: values
    contains: *loss_or_epoch
    when: (_interval_secs > 0) * (_shows_epoch_end + _shows_epoch_time)
    derive:
      epoch_duration_seconds: _interval_secs / max(1, _is_total * (epoch - _ended_epoch))
      # If step lines print no times, those of the next epoch get this one's mean.
      _mean_step_secs: if((_step_lines > 2) * (1 - or(_has_step_times, 0)), _interval_secs / _epoch_steps)
      _epoch_steps: "0"
    also: true
    weak: true
    examples:
      - line: "This epoch took 124.5 s"

  # A new `current_epoch` is a step of `generic-epochs`. If steps have times, its duration would be counted twice.
  - event: values
    contains: *any_loss
    when: _shows_epoch_end
    derive:
      epoch_loss: if(_has_headline, _loss)
      current_epoch: if(1 - or(_has_step_times, or(_mean_step_secs > 0, 0)), epoch)
      _ended_epoch: epoch
      _has_trained: "1"
      _is_saving: "0"
    also: true
    weak: true
    examples:
      - line: "Epoch 3/10 - train loss: 0.4100 - acc: 0.88"

  # A heading.
  - event: values
    contains: [poch, "EPOCH "]
    match: |-
      (?x) (?:^\s*|[^\w\s(]\s*|\d\s+|[A-Z]{4}\s+|(?i:start(?:ing)?|begin(?:ning)?|train(?:ing)?|start\ of)\s) (?i:epoch) (?:\s*\[?|:\s*\[)
      (?<epoch>\d+) (?:\s?(?:/|of)\s?(?<total_epochs>\d+))? (?:\W*$|\W+(?i:lr|learning|start|begin|epoch\stime|time|took|finished|done|complete))
    derive: {_has_heading: "1"}
    weak: true
    examples:
      - line: "=== Epoch 3/10 ==="
        gives: {epoch: 3, total_epochs: 10}

  # `epoch: 300` is a setting and no heading, unless that epoch is due or follows a restore.
  - event: values
    contains: [poch, "EPOCH "]
    match: |-
      (?x) (?:^\s*|[^\w\s(]\s*|\d\s+|[A-Z]{4}\s+|(?i:start(?:ing)?|begin(?:ning)?|train(?:ing)?)\s) (?i:epoch) \s?:\s*
      (?<epoch>\d+) (?:\s?(?:/|of)\s?(?<total_epochs>\d+))? (?:\W*$|\W+(?i:lr|learning|start|begin|epoch\stime|time|took|finished|done|complete))
    when: (epoch < 2) + or(epoch < total_epochs, 0) + or(_was_restored, 0) + or(_has_trained, 0) * or(epoch < max(_ended_epoch, _last_epoch) + 3, 1)
    derive: {_has_heading: "1"}
    weak: true
    examples:
      - line: "Epoch: 0"
        gives: {epoch: 0}

  # ---- The end of training ----

  # The end of one epoch's training is not the end of training.
  - event: ignore
    contains: [raining, RAINING]
    match: '(?i)\b(?:epoch|round|task|step|iter\w*)\W*\d+(?:/\d+)?\W+(?:training (?:is )?(?:finished|complete|done|ended|time)|finished|done|end of)'
    weak: true
    examples:
      - line: "Epoch 3: training finished"

  - event: end
    contains: [raining, RAINING, rain finished, rain done, run complete, "xperiment ", "ptimization ", oss for final step, '"event": "done"']
    match: |-
      (?ix) (?: ^\W* | (?:[\w\]]:|\]|\s-|\s\||INFO|\d|[=*\#>]) \s* | ":\s?" )
      (?: (?:model\s|all\s)? (?:train|training|experiment|run) \s (?:is\s|has\s|was\s)? (?:finished|completed?|done|ended|over)
        | (?:finished|finish|completed|done|end(?:\ of)?) \s (?:the\s|with\s)? training | optimization\ (?:finished|done) )
      (?: \W*$ | [.!"] | :\sthe | \s@ | [,:]?\s(?:in|after|at|successfully|took|total|best|time)\b )
      | "event":\ "done" | loss\ for\ final\ step
    when: *has_trained
    also: true
    weak: true
    examples:
      - line: "2026-03-01 12:00:00,000 INFO train: training finished"
      - line: Training complete in 12m 5s
      - line: End of training
      - line: End training...

  # "EarlyStopping counter: 1 out of 7" does not end training.
  - event: end
    contains: [arly stop, arly Stop, topping early]
    match: '(?i)\b(?:early stop(?:ping|ped)?|stopping early)(?:[\s.!]*$|[.!]|:? (?:triggered|activated|at|after|on epoch|in epoch)\b)'
    when: *has_trained
    also: true
    weak: true
    examples:
      - line: Early stopping at epoch 12

  # These words also end an epoch, an evaluation or a checkpoint, so they count only if no more training is planned.
  - event: end
    contains: [Done, DONE, Finished, ll done, raining time, raining Time, raining took]
    match: '(?:^\W*|(?:\]|\s-|\s\||INFO|\d):?\s+)(?:(?:Done|DONE|Finished|All [Dd]one)[\s.!=*-]*$|Training time:? \d+:\d\d:\d\d|Total [Tt]raining (?:[Tt]ime|took))'
    when: _has_trained * (1 - _is_saving) * or(1 - _is_evaluating, 1) * or(epoch > total_epochs - 2, 1) * or(1 - _steps_remain, 1)
    also: true
    weak: true
    examples:
      - line: "2026-03-01 12:00:00,000 INFO Done."
      - line: "Training time 1:02:03"

  # ---- Checkpoints and restores ----

  # Lines that deny or announce a checkpoint, lines about other files, and source code must not reach the rules below.
  - event: ignore
    contains: [aved, aving, "ave ", esum, estor, oading checkpoint, oaded checkpoint]
    match: |-
      (?ix) (?:^|[^\w/.-]) (?:no|not|cannot|failed|error|unable|without|skip\w*|will|would|every|shards|none|false|pre-?trained|scratch) \b (?:[^/.]|$)
      | (?:sav|resum|restor) .* [^\w/.-] true \b (?:[^/.]|$)
      | \b model [\s_] (?:config|summary|graph|arch|output|pred|card|plot|log|result|info|metric|struct)
      | \b sav\w+ \s (?:\w+\s)? (?:embedding|feature|prediction|result|data|cache|token|sample|output|log|stats|history|metric)\w* \s (?:to|in|at) \b
      | \b resuming \s (?:run|download|upload) | ^\s*\#\s\w+\s[a-z] | \w\(f?["']
      | \b sav .* \.(?:png|jpe?g|pdf|csv|json|txt|log|npy|ya?ml|html|mp4|wav|onnx) \b
    weak: true
    examples:
      - line: No checkpoint to resume from, starting afresh
      - line: Saved model predictions to out/test

  - event: save_done
    contains: [aved, lready save, odel save, "ed saving", one saving, tored checkpoint, rote checkpoint]
    match: |-
      (?ix) (?: \b (?:saved|already\ save|stored|wrote|(?:finished|completed|done)\ saving) [\s_] (?:[\w-]+\s){0,3}? (?:\w+_)? (?:checkpoint|ckpt|model|snapshot|state|weight)s? \b
        | (?:checkpoint|ckpt|model|snapshot|weights) (?:\s\S+){0,4}? [\s_] saved | \bmodel\ save\ (?:in|to|at) )
      (?: .*? [\s"'=] (?<path> [\w~.:=-]* [/.] [\w/] [^\s"',)]* \w ) )?
    when: &may_save max(or(_has_trained, 1 + (or(loss, or(validation_loss, epoch)) < 0)), step_hint + 1)
    fields: &save_fields {step_hint: [global_step, step, Step, iter, iters, iteration, checkpoints for, epoch, Epoch]}
    derive: {_is_saving: "0"}
    weak: true
    examples:
      - line: saved checkpoint to /ckpt/ckpt_000070.pt
        gives: {path: /ckpt/ckpt_000070.pt}
      - line: '{"event": "checkpoint_saved", "path": "/ckpt/last.pt", "step": 60}'
        gives: {path: /ckpt/last.pt, step_hint: 60}

  - event: save_done
    contains: aved
    match: &weights_file '(?i)\bsav(?:ed|ing)\b.*?[\s"''=](?<path>[^\s"'',=]+\.(?:pth|pt|ckpt|safetensors|pdparams|params|h5|keras)(?:\.tar)?)\b'
    when: *may_save
    fields: *save_fields
    derive: {_is_saving: "0"}
    weak: true
    examples:
      - line: "Saved to out/best.pth"
        gives: {path: out/best.pth}

  # "Saved" in Chinese, Japanese and Korean, before the name of a file of weights.
  - event: save_done
    contains: [已保存, 保存成功, 保存完成, 保存しました, 保存完了, 저장 완료, 저장됨]
    match: '(?:保存|저장).*?(?<path>[A-Za-z0-9_~./=-]+\.(?:pth|pt|ckpt|safetensors|pdparams|h5|keras))(?:\s|$)'
    when: *may_save
    fields: *save_fields
    derive: {_is_saving: "0"}
    weak: true
    examples:
      - line: "模型已保存到 out/best.pth"
        gives: {path: out/best.pth}
      - line: "체크포인트 저장 완료: out/last.pt"
        gives: {path: out/last.pt}

  - event: save_start
    contains: [aving, AVING, "ave ", riting checkpoint, Snapshotting to]
    match: |-
      (?ix) (?: \b (?:saving|writing) [\s_] | (?:^|[^\w\s]\s*|INFO\s+) save \s ) (?:[\w-]+\s){0,3}?
        (?:\w+_)? (?:checkpoint|ckpt|model|snapshot|state|weight|network)s? \b
      (?: .*? [\s"'=] (?<path> [\w~.:=-]* [/.] [\w/] [^\s"',)]* \w ) )?
      | (?:^|[^\w\s]\s*|INFO\s+) saving (?:\sbest|\s(?:at\s)?(?:epoch|step)\s\d+)? \W* $ | Snapshotting\ to
    when: *may_save
    fields: *save_fields
    derive: {_is_saving: "1"}
    confirmed: never
    weak: true
    examples:
      - line: Saving checkpoint at step 70 to ckpt/last.pt
        gives: {step_hint: 70, path: ckpt/last.pt}
      - line: "Saving.."

  - event: save_start
    contains: [aving, AVING]
    match: *weights_file
    when: *may_save
    fields: *save_fields
    derive: {_is_saving: "1"}
    confirmed: never
    weak: true
    examples:
      - line: "SAVING ./checkpoint_0003.pth.tar"
        gives: {path: ./checkpoint_0003.pth.tar}

  # A numbered checkpoint needs no earlier sign of training. A loop may write its steps only to TensorBoard.
  - event: save_done
    contains: [aved checkpoint, heckpoint saved]
    match: '(?i)(?:saved checkpoint|checkpoint saved)\b.*?\s(?<path>\S*\d(?:\.\w+)?)/?\s*$'
    derive: {_is_saving: "0"}
    weak: true
    examples:
      - line: 'Checkpoint saved to out/ckpt-200.pt'
        gives: {path: out/ckpt-200.pt}

  - event: save_start
    contains: aving checkpoint
    match: '(?i)saving checkpoint\b.*?\s(?<path>\S*\d(?:\.\w+)?)/?\s*$'
    derive: {_is_saving: "1"}
    confirmed: never
    weak: true
    examples:
      - line: 'Saving checkpoint to out/step-200'
        gives: {path: out/step-200}

  - event: save_returned
    contains: aving took
    match: 'aving took (?<duration>[\d.]+) ?s'
    confirmed: never
    weak: true
    examples:
      - line: "done, saving took 1.50 seconds"
        gives: {duration: 1.5}

  - event: restore
    contains: [esum, ontinue training from, ontinuing training from]
    match: '(?i)(?:\bresum(?:ed|ing)\b|\bresume (?:(?:model |state )?from|training|at|checkpoint)\b|\bcontinu\w+ training from|: ?"resume")(?:.*?[\s"''=](?<path>[\w~.:=-]*[/.][\w/][^\s"'',)]*\w))?'
    fields: *save_fields
    derive: {_was_restored: "1"}
    weak: true
    examples:
      - line: resuming from /ckpt/ckpt_000140.pt
        gives: {path: /ckpt/ckpt_000140.pt}
      - line: Resumed at step 140
        gives: {step_hint: 140}

  # A checkpoint that is loaded after training steps is being tested, perhaps by another script, so only a load before
  # the log's first step is a restore.
  - event: restore
    contains: [oading checkpoint, oaded checkpoint, estored checkpoint, estoring checkpoint, estoring parameters from, estored from]
    match: '(?:checkpoint|parameters|estored)(?:.*?[\s"''=](?<path>[\w~.:=-]*[/.][\w/][^\s"'',)]*\w))?'
    when: or(_has_trained < 0, 1)
    fields: *save_fields
    derive: {_was_restored: "1"}
    weak: true
    examples:
      - line: "=> loaded checkpoint 'last.pt' (epoch 3)"
        gives: {path: last.pt, step_hint: 3}
