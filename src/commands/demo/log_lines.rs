//! The lines that a simulated job logs, in the format of its framework.

use super::plan::{Framework, LossCurve, Plan};

/// The peak from which the jobs work out the MFU that they print.
const H100_PEAK_TFLOPS: f64 = 989.0;

#[derive(Clone, Copy)]
pub enum DemoEvent {
    Start,
    Restore,
    TrainStart,
    /// A step that took `took` seconds. The two random numbers, from 0 to 1, vary the logged
    /// values.
    Step {
        took: f64,
        noise: f64,
        second_noise: f64,
    },
    EvalStart,
    EvalDone,
    CheckpointStart,
    CheckpointDone,
    End,
}

/// Returns the text that the job logs for `event`, which may be empty or have several lines.
pub fn for_event(plan: &Plan, event: DemoEvent, step: u64) -> String {
    let LossCurve { initial, floor } = plan.loss;
    let loss = floor + (initial - floor) / (1.0 + step as f64 / 150.0).powf(0.6);
    match plan.log_format {
        Framework::Megatron => megatron(plan, event, step, loss),
        Framework::Torchtitan => torchtitan(plan, event, step, loss),
        Framework::GoodputEvents => goodput_events(plan, event, step, loss),
        Framework::Sweep => sweep(plan, event, step),
    }
}

fn noisy(loss: f64, noise: f64) -> f64 {
    loss * (0.975 + 0.05 * noise)
}

fn megatron(plan: &Plan, event: DemoEvent, step: u64, loss: f64) -> String {
    let Plan { gpus, total_steps, .. } = plan;
    let directory = format!("/checkpoints/{}", plan.name);
    match event {
        DemoEvent::Start => format!(
            "using world size: {gpus}, data-parallel size: {}\n  seq_length {} 4096",
            gpus / 32,
            ".".repeat(38)
        ),
        DemoEvent::Restore => {
            format!("  successfully loaded checkpoint from {directory} at iteration {step}")
        }
        DemoEvent::TrainStart => "[before the start of training step]".to_owned(),
        DemoEvent::Step { took, noise, second_noise } => format!(
            " iteration {step:8}/{total_steps:8} | elapsed time per iteration (ms): {:.1} | throughput per GPU \
             (TFLOP/s/GPU): {:.1} | learning rate: {:.3E} | global batch size:   768 | \
             lm loss: {:.6E} | grad norm: {:.3} |",
            took * 1e3,
            412.0 * plan.step_time / took,
            1.5e-4 * (step as f64 / 2000.0).min(1.0),
            noisy(loss, noise),
            loss * (0.1 + 0.05 * second_noise),
        ),
        DemoEvent::EvalStart => "Evaluating on 2560 samples".to_owned(),
        DemoEvent::EvalDone => {
            format!(" validation loss at iteration {step} | lm loss value: {:.6E} |", 1.04 * loss)
        }
        DemoEvent::CheckpointStart => {
            format!("saving checkpoint at iteration {step:7} to {directory} in torch_dist format")
        }
        DemoEvent::CheckpointDone => {
            format!("  successfully saved checkpoint from iteration {step:7} to {directory}")
        }
        DemoEvent::End => "[after training is done]".to_owned(),
    }
}

fn torchtitan(plan: &Plan, event: DemoEvent, step: u64, loss: f64) -> String {
    let Plan { name, gpus, total_steps, .. } = plan;
    match event {
        DemoEvent::Start => {
            format!("Starting job: {name}\nBuilding 1-D device mesh with ['dp_shard'], [{gpus}]")
        }
        DemoEvent::Restore => {
            format!("Loading the checkpoint from /checkpoints/{name}/step-{step}.")
        }
        DemoEvent::TrainStart => format!(
            "Trainer is initialized with local batch size 1, total steps {total_steps} (warmup 200)\n\
             Training starts at step {}",
            step + 1
        ),
        DemoEvent::Step { took, noise, second_noise } => format!(
            "step: {step}  loss: {:.5}  grad_norm: {:.4}  memory: 70.10GiB(88.50%)  tps: {:.0}  tflops: {:.2}  mfu: {:.2}%",
            noisy(loss, noise),
            loss * (0.6 + 0.3 * second_noise),
            8192.0 / took,
            360.0 * plan.step_time / took,
            36.4 * plan.step_time / took,
        ),
        DemoEvent::EvalStart => String::new(),
        DemoEvent::EvalDone => format!(
            "validate step: {step}  loss: {:.4}  memory: 70.10GiB(88.50%)  tps: 9,000",
            1.04 * loss
        ),
        DemoEvent::CheckpointStart => "Saving the checkpoint.".to_owned(),
        DemoEvent::CheckpointDone => {
            format!("Finished saving the checkpoint in {:.2} seconds.", plan.checkpoints.duration)
        }
        DemoEvent::End => "Training completed".to_owned(),
    }
}

fn json_line(event: &str, fields: &str) -> String {
    format!(r#"{{"goodput_event": "{event}", {fields}}}"#)
}

fn goodput_events(plan: &Plan, event: DemoEvent, step: u64, loss: f64) -> String {
    let step_field = format!(r#""step": {step}"#);
    let checkpoint_fields = format!(r#"{step_field}, "path": "/checkpoints/{}/{step}""#, plan.name);
    match event {
        DemoEvent::Start => json_line(
            "start",
            &format!(r#""gpus": {}, "total_steps": {}"#, plan.gpus, plan.total_steps),
        ),
        DemoEvent::Restore => json_line("restore", &checkpoint_fields),
        DemoEvent::TrainStart => json_line("train_start", &step_field),
        DemoEvent::Step { took, noise, second_noise } => {
            let tflops = 210.0 * plan.step_time / took;
            let speed = format!(
                r#""samples_per_step": 131072, "tflops": {tflops:.1}, "mfu": {:.4}, "data_time": {:.3}"#,
                tflops / H100_PEAK_TFLOPS,
                plan.data_wait * (0.98 + 0.04 * second_noise),
            );
            let loss = noisy(loss, noise);
            json_line("step", &format!(r#"{step_field}, "loss": {loss:.4}, {speed}"#))
        }
        DemoEvent::EvalStart => json_line("eval_start", &step_field),
        DemoEvent::EvalDone => {
            let accuracy = 1.0 - loss / plan.loss.initial;
            let loss = 1.04 * loss;
            json_line(
                "eval_done",
                &format!(
                    r#"{step_field}, "validation_loss": {loss:.4}, "eval_accuracy": {accuracy:.4}"#
                ),
            )
        }
        DemoEvent::CheckpointStart => json_line("save_start", &step_field),
        DemoEvent::CheckpointDone => json_line("save_done", &checkpoint_fields),
        DemoEvent::End => json_line("end", &step_field),
    }
}

fn sweep(plan: &Plan, event: DemoEvent, step: u64) -> String {
    let trial = |number: u64| format!(r#""phase": "trial", "key": "{number}""#);
    match event {
        DemoEvent::TrainStart | DemoEvent::CheckpointDone if step < plan.total_steps => {
            goodput_events(plan, event, step, 0.0)
                + "\n"
                + &json_line("phase_start", &trial(step + 1))
        }
        DemoEvent::Step { noise: rate, second_noise: decay, .. } => {
            let LossCurve { initial: worst, floor: best } = plan.loss;
            let loss = best + (worst - best) * (2.0 * (rate - 0.4).powi(2) + (decay - 0.5).powi(2));
            let parameters = format!(
                r#""lr": {:.1e}, "weight_decay": {:.2}"#,
                1e-4 * 100_f64.powf(rate),
                0.2 * decay
            );
            let result = match rate > 0.9 {
                true => r#""outcome": "failed""#.to_owned(),
                false => format!(r#""value": {loss:.4}, "step": 1200"#),
            };
            json_line(
                "phase_end",
                &format!(r#"{}, {result}, "parameters": {{{parameters}}}"#, trial(step)),
            ) + "\n"
                + &json_line("step", &format!(r#""step": {step}, "loss": {loss:.4}"#))
        }
        _ => goodput_events(plan, event, step, 0.0),
    }
}
