//! Guesses from a metric's name whether smaller or larger values are better, for `checkpoints
//! --sort-by`.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Better {
    Smaller,
    Larger,
}

/// Words that mean "smaller is better" even at the end of a compound, as in `logloss`.
const SMALLER_ENDINGS: [&str; 6] = ["loss", "losses", "error", "errors", "perplexity", "entropy"];
const SMALLER_WORDS: &str = "err ppl nll ce bce xent mse rmse msle rmsle mae mape smape rmsd \
    wer cer ter eer bpb bpc bpd bits fid fvd kid lpips ece brier crps kl kld divergence distance \
    regret cost latency runtime";
const LARGER_WORDS: &str = "acc accuracy f precision recall auc auroc auprc ap map iou miou dice \
    bleu sacrebleu chrf rouge rougel rougelsum meteor em match pass ndcg mrr psnr ssim r correlation \
    pearson pearsonr spearman spearmanr likelihood reward rewards return win success";

impl Better {
    /// Returns the direction of a metric, or `None` if no word of its name is known. The last known
    /// word decides, so `reward_loss` is a loss and `error_detection_f1` is an F1 score.
    pub fn for_metric(name: &str) -> Option<Better> {
        let words = words(name);
        let better = words.iter().rev().find_map(|word| word_direction(word))?;
        // `neg_mean_squared_error` and `negative_log_likelihood` are negated, but `neg_pair_loss`
        // is not.
        let is_negated = words.array_windows().any(|[first, second]| {
            ["neg", "negative"].contains(&first.as_str())
                && ["log", "mean", "median", "root"].contains(&second.as_str())
        });
        Some(match better {
            Better::Smaller if is_negated => Better::Larger,
            Better::Larger if is_negated => Better::Smaller,
            better => better,
        })
    }
}

fn word_direction(word: &str) -> Option<Better> {
    let is_in = |list: &str| list.split_whitespace().any(|known| known == word);
    if is_in(SMALLER_WORDS) || SMALLER_ENDINGS.iter().any(|ending| word.ends_with(ending)) {
        Some(Better::Smaller)
    } else {
        is_in(LARGER_WORDS).then_some(Better::Larger)
    }
}

/// Splits a name into lower-case words: `val/top1Err` has `val`, `top` and `err`.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut previous = ' ';
    for character in name.chars() {
        if previous.is_lowercase() && character.is_uppercase() {
            spaced.push(' ');
        }
        spaced.push(if character.is_alphabetic() { character } else { ' ' });
        previous = character;
    }
    spaced.split_whitespace().map(str::to_lowercase).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_known_word_of_a_name_decides() {
        let smaller = "validation_loss val/Loss loss_epoch eval_logloss validation_perplexity lm_ppl \
            top5_err valTop1Err error_rate eval_WER val_rmse cross_entropy bits_per_byte reward_loss \
            negative_log_likelihood neg_pair_loss";
        let larger = "eval_accuracy val_acc1 eval_f1 error_detection_f1 gloss_acc eval_rougeL r2 \
            mAP@50 pass@1 log_likelihood neg_mean_squared_error negative_recall";
        let unknown = "score cherry lossless_ratio samples_per_second";
        for (names, want) in
            [(smaller, Some(Better::Smaller)), (larger, Some(Better::Larger)), (unknown, None)]
        {
            for name in names.split_whitespace() {
                assert_eq!(Better::for_metric(name), want, "{name}");
            }
        }
    }
}
