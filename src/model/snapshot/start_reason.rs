//! Why the ledger decided that an attempt began, in the form that users see.

use serde::{Deserialize, Serialize};

use crate::util::enum_fallback::enum_fallback;

/// What showed that an attempt began. For a job's first attempt, it is what showed that the job
/// began.
///
/// The serialised names are public, as `startReason`, and must not change. The exact rules are on
/// the enums in `ledger::attempts` that convert into this one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "snake_case")]
pub enum StartReason {
    // A job began.
    FirstLogLine,
    PreviousJobFinished,
    PreviousJobReachedTotal,
    PreviousJobTimedOut,
    NewSchedulerJob,
    OtherExperiment,
    CountBeganAgain,

    // An attempt began in a new log.
    WorkloadRestarted,
    ContainerRestarted,
    ReplicaReplaced,
    NewLogAfterFailure,
    NewLogWithStartLine,
    NewLogAfterLastLine,
    NewEventFile,

    // An attempt began in the middle of a log.
    StartAfterFailure,
    StartLineRepeated,
    Relaunched,
    CheckpointRestored,
    TrainingBeganAgain,
    NewProgressBar,
    StepsWentBack,
    StepsAfterFailure,
    StepsAfterEnd,
    StepsLeapt,
    NewWriter,

    /// A reason that a newer agent sent, and that this version does not know.
    Other,
}
enum_fallback!(StartReason::Other);

impl StartReason {
    /// Returns the reason's name in JSON and CSV.
    pub fn code(self) -> String {
        let name = serde_json::to_value(self).unwrap_or_default();
        name.as_str().unwrap_or_default().to_owned()
    }

    /// Returns the reason in a few words, for a cell of a table.
    pub fn description(self) -> &'static str {
        match self {
            Self::FirstLogLine => "first log line",
            Self::PreviousJobFinished => "previous job had finished",
            Self::PreviousJobReachedTotal => "previous job did all steps",
            Self::PreviousJobTimedOut => "previous job had timed out",
            Self::NewSchedulerJob => "new Slurm job",
            Self::OtherExperiment => "other number of steps",
            Self::CountBeganAgain => "counted from the start again",
            Self::WorkloadRestarted => "all pods were restarted",
            Self::ContainerRestarted => "container was restarted",
            Self::ReplicaReplaced => "replica was replaced",
            Self::NewLogAfterFailure => "new log after a failure",
            Self::NewLogWithStartLine => "new log shows a start-up",
            Self::NewLogAfterLastLine => "new log after the old ended",
            Self::NewEventFile => "new event file",
            Self::StartAfterFailure => "start-up after a failure",
            Self::StartLineRepeated => "start-up was repeated",
            Self::Relaunched => "launched again",
            Self::CheckpointRestored => "checkpoint was restored",
            Self::TrainingBeganAgain => "training began again",
            Self::NewProgressBar => "new progress bar",
            Self::StepsWentBack => "steps went back",
            Self::StepsAfterFailure => "steps after a failure",
            Self::StepsAfterEnd => "steps after training ended",
            Self::StepsLeapt => "steps leapt after a silence",
            Self::NewWriter => "new process writes the log",
            Self::Other => "other",
        }
    }
}
