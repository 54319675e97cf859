//! Reads a caveat back from its text, in the current wording or an earlier one.
//!
//! Stored records hold caveats as sentences, which every released version can read. This is the
//! only place that looks at their words. Without it, a job whose compacted history has an old
//! wording would list that beside the new one.

use super::Caveat;
use crate::model::digest::Abandoned;

/// The caveats that are recognised, without their details. The others describe one request or one
/// command and are never stored, so they are read back as `Caveat::Other` with the same text.
const RECOGNIZED: &[Caveat] = &[
    Caveat::Unrecognized { likely_profile: None },
    Caveat::NoSteps(None),
    Caveat::NoTimestamps,
    Caveat::ElapsedTimeOnly,
    Caveat::YearGuessed,
    Caveat::DateGuessed,
    Caveat::PrintedTimestamps,
    Caveat::StartBeforeEventFile,
    Caveat::UnnumberedSteps(None),
    Caveat::BufferedSteps(None),
    Caveat::FewStepLines,
    Caveat::HiddenPauses(None),
    Caveat::RecurringStalls,
    Caveat::UnexplainedPauses(None),
    Caveat::InterpolatedTimes,
    Caveat::LoneProgressBar,
    Caveat::NoCheckpoints(None),
    Caveat::CheckpointsFromPauses(None),
    Caveat::CheckpointsFromTimers(None),
    Caveat::CheckpointEndUnknown,
    Caveat::RestoreInferred(None),
    Caveat::RestoreAssumed(None),
    Caveat::EarlierAttemptsMissing,
    Caveat::ReplicasAssumed,
    Caveat::SeparateRunsAssumed,
    Caveat::NoFailureMessage,
    Caveat::LastCheckpointUnfinished,
    Caveat::LastCheckpointUnconfirmed,
    Caveat::DivergenceApproximate,
    Caveat::UndatedFailures,
    Caveat::UndatedEvents,
    Caveat::AssumedFinished,
    Caveat::NoEndLine,
    Caveat::ReadLate,
    Caveat::GpusOnOtherNodes,
    Caveat::EnergyPartlySampled,
    Caveat::NoMatchingPrice,
    Caveat::PartlyPriced,
    Caveat::CurrencyChanged,
    Caveat::GpuPeakUnknown,
    Caveat::MfuAbovePeak,
    Caveat::Abandoned(Abandoned::ParserPanic),
    Caveat::Abandoned(Abandoned::InputOff),
    Caveat::Abandoned(Abandoned::Unknown),
    Caveat::EventsDropped,
    Caveat::LinesTruncated,
    Caveat::LogGap { gaps: 1, min_bytes: 0 },
    Caveat::CatchingUp,
    Caveat::DataWaitPartial,
    Caveat::InexactCompaction,
    Caveat::CompactedBeforeSync,
    Caveat::OlderJobsForgotten,
    Caveat::Simulated,
    Caveat::LogTextWithheld,
];

/// The openings that released versions stored, where they differ from the current ones.
const EARLIER_WORDINGS: &[(Caveat, &str)] = &[
    (
        Caveat::NoSteps(None),
        "No step was reported, so time spent on steps cannot be told from start-up.",
    ),
    (
        Caveat::NoTimestamps,
        "The steps have no times, so durations are unknown. Read the container runtime's log, use \
         kubectl logs --timestamps, or let the agent follow the file.",
    ),
    (
        Caveat::ElapsedTimeOnly,
        "The log has no dates, so time is added up from printed durations. Start-up, waits and \
         restarts may be missing from it.",
    ),
    (
        Caveat::PrintedTimestamps,
        "Times are the job's own stamps, so they cover only its first stamped line to its last, \
         and those with no zone are read as UTC.",
    ),
    (
        Caveat::UnnumberedSteps(None),
        "Step reports have no numbers, so steps are unknown and rollbacks are placed by saves and \
         epochs.",
    ),
    (
        Caveat::BufferedSteps(None),
        "The job's output is buffered, so many step lines reached the log at once. Checkpoint and \
         stall times are approximate.",
    ),
    (Caveat::BufferedSteps(None), "Reports arrived in lumps, which blurs saves and stalls."),
    (
        Caveat::NoCheckpoints(None),
        "No save is visible. If the job saves, that time reads as steps or stalls, and a failure \
         seems to lose all work.",
    ),
    (
        Caveat::CheckpointsFromPauses(None),
        "Saves are inferred from pauses that recur at a fixed number of steps.",
    ),
    (
        Caveat::CheckpointsFromTimers(None),
        "Saves are known only by their timers, and are assumed to have completed.",
    ),
    (
        Caveat::CheckpointEndUnknown,
        "The log does not say when saves stop blocking, so their cost is the delay to the next \
         step.",
    ),
    (
        Caveat::RestoreInferred(None),
        "A restored step was not logged, and is inferred from the first report after it.",
    ),
    (
        Caveat::RestoreAssumed(None),
        "A restored step was not logged, and is assumed to be the last checkpoint.",
    ),
    (
        Caveat::NoFailureMessage,
        "An attempt ended with no word of why. It is taken to end at its last line, so a silent \
         hang before a kill reads as rescheduling.",
    ),
    (Caveat::LastCheckpointUnfinished, "Training has ended, but its last save has not."),
    (
        Caveat::UndatedFailures,
        "Failures in a separate file with no stamps are matched to an attempt by a guess. Send \
         stderr and stdout to one file.",
    ),
    (
        Caveat::UndatedEvents,
        "Saves, evaluations or restores in a separate file with no stamps cannot be placed, and \
         are left out. Send stderr and stdout to one file.",
    ),
    (
        Caveat::AssumedFinished,
        "The log has no end marker. It fell silent with no failure, so the job is taken to have \
         finished.",
    ),
    (
        Caveat::NoEndLine,
        "Such a job may finish without a word. It then reads as training, and later as stalled, \
         until it times out.",
    ),
    (
        Caveat::ReadLate,
        "Lines with no stamps were written while the agent was not reading. Saves and stalls in \
         that time count as steps. Have the job print the time on each line.",
    ),
    (
        Caveat::GpusOnOtherNodes,
        "The job has more GPUs than it holds on this node, and only those here are counted.",
    ),
    (
        Caveat::EnergyPartlySampled,
        "Energy covers only the GPUs and the time that were sampled, which for a large job are \
         those of a few nodes.",
    ),
    (
        Caveat::NoMatchingPrice,
        "No price fits its GPUs. Give --gpu-price their model, or a price with none.",
    ),
    (Caveat::LinesTruncated, "Lines over 64 KiB were read only that far."),
];

impl Caveat {
    pub(super) fn from_text(text: String) -> Self {
        let current = RECOGNIZED.iter().map(|caveat| (caveat, caveat.opening()));
        let earlier = EARLIER_WORDINGS.iter().map(|(caveat, opening)| (caveat, *opening));
        let recognized = current
            .chain(earlier)
            .find_map(|(caveat, opening)| caveat.clone().with_details(text.strip_prefix(opening)?));
        recognized.unwrap_or(Self::Other(text))
    }

    /// Fills in the caveat's data from the text that follows its opening. Returns `None` if that
    /// text shows the sentence to be another one, such as a profile's, that only starts the same.
    fn with_details(mut self, details: &str) -> Option<Self> {
        match &mut self {
            Self::NoSteps(remedy)
            | Self::UnnumberedSteps(remedy)
            | Self::BufferedSteps(remedy)
            | Self::HiddenPauses(remedy)
            | Self::UnexplainedPauses(remedy)
            | Self::NoCheckpoints(remedy)
            | Self::CheckpointsFromPauses(remedy)
            | Self::CheckpointsFromTimers(remedy)
            | Self::RestoreInferred(remedy)
            | Self::RestoreAssumed(remedy) => {
                *remedy = details.strip_prefix(' ').map(str::to_owned);
            }
            Self::Unrecognized { likely_profile } => {
                *likely_profile =
                    between(details, "pass --profile ", ". If not").map(str::to_owned);
            }
            Self::LogGap { .. } if !details.contains(" removed before they were read") => {
                return None;
            }
            Self::LogGap { gaps, min_bytes } => {
                let number = |before, after| between(details, before, after)?.parse().ok();
                *gaps = number(" in ", " places").unwrap_or(1);
                *min_bytes = number("at least ", " bytes").unwrap_or(0);
            }
            _ => {}
        }
        Some(self)
    }
}

fn between<'a>(text: &'a str, before: &str, after: &str) -> Option<&'a str> {
    Some(text.split_once(before)?.1.split_once(after)?.0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::codec::{decode_plain, encode_plain};

    fn read(text: &str) -> Caveat {
        decode_plain(&encode_plain(&text)).unwrap()
    }

    #[test]
    fn a_caveat_is_stored_as_its_text_and_read_back() {
        let with_details = [
            Caveat::NoSteps(Some("Set log_interval.".to_owned())),
            Caveat::Unrecognized { likely_profile: Some("my.trainer".to_owned()) },
            Caveat::LogGap { gaps: 3, min_bytes: 4096 },
            Caveat::Other("A later version wrote this.".to_owned()),
            Caveat::Other("The log has a gap during evaluation.".to_owned()),
        ];
        for caveat in RECOGNIZED.iter().chain(&with_details) {
            let text: String = decode_plain(&encode_plain(caveat)).unwrap();
            assert_eq!(text, caveat.to_string());
            assert_eq!(&read(&text), caveat);
        }
    }

    #[test]
    fn a_released_wording_is_read_as_the_same_caveat() {
        for (caveat, text) in EARLIER_WORDINGS {
            assert_eq!(&read(text), caveat);
        }
        assert_eq!(
            read("Reports arrived in lumps, which blurs saves and stalls. Run python -u."),
            Caveat::BufferedSteps(Some("Run python -u.".to_owned()))
        );
        assert_eq!(
            read(
                "The log has a gap in 2 places: at least 900 bytes were removed before they were \
                 read. Saves and stalls there count as steps. Keep more rotations of the log, or \
                 larger ones."
            ),
            Caveat::LogGap { gaps: 2, min_bytes: 900 }
        );
        assert_eq!(
            read(
                "No profile recognises this log, so only its failures are known. Its progress could \
                 be that of keras: if so, pass --profile keras. If not, write one for it \
                 (docs/profiles.md)."
            ),
            Caveat::Unrecognized { likely_profile: Some("keras".to_owned()) }
        );
    }

    #[test]
    fn free_text_is_the_same_caveat_only_if_its_words_are_the_same() {
        let from_profile = Caveat::FromProfile("Ray merges lines.".to_owned());
        assert!(read("Ray merges lines.").is_same_as(&from_profile));
        assert!(!read("Keras hides evaluation.").is_same_as(&from_profile));
        assert!(!read("Keras hides evaluation.").is_same_as(&read("Ray merges lines.")));
    }
}
