//! The patterns that the part `peers` gives to the other tools.
//!
//! The comparison favours those tools. Each pattern starts with a literal and has no alternation,
//! which suits Go's regular expressions best. The tools also get the rules of only one profile,
//! while goodput runs every profile.

pub struct Patterns {
    /// Text that every step line contains.
    pub step_literal: &'static str,
    pub step: &'static str,
    /// Patterns that are tried only on step lines.
    pub fields: &'static [&'static str],
    /// The literals of the other rules. Their lines are only counted.
    pub events: &'static [&'static str],
}

/// The rules of `profiles/megatron-lm.yaml`. Rules that share a word are represented by one
/// literal.
pub const MEGATRON: Patterns = Patterns {
    step_literal: "elapsed time per iteration",
    step: r"\] iteration +(?P<step>\d+)/ *(?P<total_steps>\d+)",
    fields: &[
        r"consumed samples: +(?P<samples>\d+)",
        r"per iteration \(ms\): (?P<step_time>\d+\.\d+)",
        r"GPU\): (?P<tflops>\d+\.\d+)",
        r"learning rate: (?P<rate>\d+\.\d+E[-+]\d+)",
        r"global batch size: +(?P<batch>\d+)",
        r"lm loss: (?P<loss>\d+\.\d+E[-+]\d+)",
        r"loss scale: (?P<scale>\d+\.\d+)",
        r"grad norm: (?P<norm>\d+\.\d+)",
        r"nan iterations: +(?P<nans>\d+)",
    ],
    events: &[
        "using world size: ",
        "[after megatron is initialized]",
        "[before the start of training step]",
        "checkpoint",
        "Evaluating on ",
        "validation loss at ",
        "exiting program ",
        "[after training is done]",
        "CUDA out of memory",
        "Watchdog caught collective",
    ],
};

/// The smallest useful set: the step, its time and its loss, checkpoints, and two kinds of failure.
pub const MINIMAL: Patterns = Patterns {
    step_literal: MEGATRON.step_literal,
    step: r"\] iteration +(?P<step>\d+)",
    fields: &[MEGATRON.fields[1], r"lm loss: (?P<loss>\d+\.\d+)"],
    events: &["successfully saved checkpoint", "CUDA out of memory", "Watchdog caught collective"],
};

/// Some rules of `profiles/hf-trainer.yaml`. Each log record holds ten frames of a progress bar.
/// The other tools read one of them, and goodput reads all ten.
pub const TRAINER: Patterns = Patterns {
    step_literal: "s/it]",
    step: r"\| (?P<step>\d+)/",
    fields: &[],
    events: &["'learning_rate': ", "Model weights saved in", "CUDA out of memory"],
};
