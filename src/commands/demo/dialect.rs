//! What a simulated job prints, in its framework's words.

use super::plan::{Dialect, Plan};

#[derive(Clone, Copy)]
pub enum Event {
    Start,
    Restore,
    Loop,
    /// Two numbers from 0 to 1 make it vary.
    Step {
        took: f64,
        luck: (f64, f64),
    },
    EvalStart,
    EvalDone,
    SaveStart,
    SaveDone,
    End,
}

/// None, one or several lines.
pub fn words(plan: &Plan, event: Event, step: u64) -> String {
    let (start, floor) = plan.loss;
    let loss = floor + (start - floor) / (1.0 + step as f64 / 150.0).powf(0.6);
    match plan.dialect {
        Dialect::Megatron => megatron(plan, event, step, loss),
        Dialect::Torchtitan => torchtitan(plan, event, step, loss),
        Dialect::Exact => exact(plan, event, step, loss),
        Dialect::Search => search(plan, event, step),
    }
}

fn noisy(loss: f64, luck: f64) -> f64 {
    loss * (0.975 + 0.05 * luck)
}

fn megatron(plan: &Plan, event: Event, step: u64, loss: f64) -> String {
    let (Plan { gpus, total_steps, .. }, folder) = (plan, format!("/checkpoints/{}", plan.name));
    match event {
        Event::Start => format!("using world size: {gpus}, data-parallel size: {}", gpus / 32),
        Event::Restore => {
            format!("  successfully loaded checkpoint from {folder} at iteration {step}")
        }
        Event::Loop => "[before the start of training step]".to_owned(),
        Event::Step { took, luck } => format!(
            " iteration {step:8}/{total_steps:8} | elapsed time per iteration (ms): {:.1} | throughput per GPU \
             (TFLOP/s/GPU): {:.1} | learning rate: {:.3E} | lm loss: {:.6E} | grad norm: {:.3} |",
            took * 1e3,
            412.0 * plan.step_time / took,
            1.5e-4 * (step as f64 / 2000.0).min(1.0),
            noisy(loss, luck.0),
            loss * (0.1 + 0.05 * luck.1),
        ),
        Event::EvalStart => "Evaluating on 2560 samples".to_owned(),
        Event::EvalDone => {
            format!(" validation loss at iteration {step} | lm loss value: {:.6E} |", 1.04 * loss)
        }
        Event::SaveStart => {
            format!("saving checkpoint at iteration {step:7} to {folder} in torch_dist format")
        }
        Event::SaveDone => {
            format!("  successfully saved checkpoint from iteration {step:7} to {folder}")
        }
        Event::End => "[after training is done]".to_owned(),
    }
}

fn torchtitan(plan: &Plan, event: Event, step: u64, loss: f64) -> String {
    let Plan { name, gpus, total_steps, .. } = plan;
    match event {
        Event::Start => {
            format!("Starting job: {name}\nBuilding 1-D device mesh with ['dp_shard'], [{gpus}]")
        }
        Event::Restore => format!("Loading the checkpoint from /checkpoints/{name}/step-{step}."),
        Event::Loop => format!(
            "Trainer is initialized with local batch size 1, total steps {total_steps} (warmup 200)\n\
             Training starts at step {}",
            step + 1
        ),
        Event::Step { took, luck } => format!(
            "step: {step}  loss: {:.5}  grad_norm: {:.4}  memory: 70.10GiB(88.50%)  tps: {:.0}  tflops: {:.2}  mfu: 36.40%",
            noisy(loss, luck.0),
            loss * (0.6 + 0.3 * luck.1),
            8192.0 / took,
            360.0 * plan.step_time / took,
        ),
        Event::EvalStart => String::new(),
        Event::EvalDone => format!(
            "validate step: {step}  loss: {:.4}  memory: 70.10GiB(88.50%)  tps: 9,000",
            1.04 * loss
        ),
        Event::SaveStart => "Saving the checkpoint.".to_owned(),
        Event::SaveDone => {
            format!("Finished saving the checkpoint in {:.2} seconds.", plan.saves.1)
        }
        Event::End => "Training completed".to_owned(),
    }
}

fn line(event: &str, fields: &str) -> String {
    format!(r#"{{"goodput_event": "{event}", {fields}}}"#)
}

fn exact(plan: &Plan, event: Event, step: u64, loss: f64) -> String {
    let at = format!(r#""step": {step}"#);
    let saved = format!(r#"{at}, "path": "/checkpoints/{}/{step}""#, plan.name);
    match event {
        Event::Start => {
            line("start", &format!(r#""gpus": {}, "total_steps": {}"#, plan.gpus, plan.total_steps))
        }
        Event::Restore => line("restore", &saved),
        Event::Loop => line("train_start", &at),
        Event::Step { luck, .. } => {
            line("step", &format!(r#"{at}, "loss": {:.4}"#, noisy(loss, luck.0)))
        }
        Event::EvalStart => line("eval_start", &at),
        Event::EvalDone => {
            let (loss, accuracy) = (1.04 * loss, 1.0 - loss / plan.loss.0);
            line(
                "eval_done",
                &format!(r#"{at}, "validation_loss": {loss:.4}, "eval_accuracy": {accuracy:.4}"#),
            )
        }
        Event::SaveStart => line("save_start", &at),
        Event::SaveDone => line("save_done", &saved),
        Event::End => line("end", &at),
    }
}

fn search(plan: &Plan, event: Event, step: u64) -> String {
    let trial = |number: u64| format!(r#""phase": "trial", "key": "{number}""#);
    match event {
        Event::Loop | Event::SaveDone if step < plan.total_steps => {
            exact(plan, event, step, 0.0) + "\n" + &line("phase_start", &trial(step + 1))
        }
        Event::Step { luck: (rate, decay), .. } => {
            let (worst, best) = plan.loss;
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
            line(
                "phase_end",
                &format!(r#"{}, {result}, "parameters": {{{parameters}}}"#, trial(step)),
            ) + "\n"
                + &line("step", &format!(r#""step": {step}, "loss": {loss:.4}"#))
        }
        _ => exact(plan, event, step, 0.0),
    }
}
