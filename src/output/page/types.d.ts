// The types of the agent's JSON, limited to the fields that the page uses. Only the type checker
// reads this file.
//
// Durations are in seconds, and timestamps are in RFC 3339. An `offset` is the number of seconds
// since the job's first log line. Null means unknown, unless a comment says otherwise.

type Maybe<T> = T | null;
/** Metrics from a log, by name. Null stands for NaN or infinity. */
type MetricValues = Record<string, Maybe<number>>;
/** Null where goodput is. */
type Confidence = Maybe<"measured" | "estimated">;

type Category =
  | "productive"
  | "lost_work"
  | "startup"
  | "reschedule"
  | "resume"
  | "checkpoint"
  | "evaluation"
  | "stall"
  | "shutdown";
/** The seconds spent in each category. */
type CategoryTimes = Partial<Record<Category, number>>;

/** The fields of a job that hold its total time in each category. */
type TimeField =
  | "productiveTime"
  | "lostWorkTime"
  | "startupTime"
  | "rescheduleTime"
  | "resumeTime"
  | "checkpointSaveTime"
  | "evaluationTime"
  | "stallTime"
  | "shutdownTime";

interface Job extends Record<TimeField, Maybe<number>> {
  id: string;
  name: string;
  namespace: Maybe<string>;
  profile: Maybe<string>;
  model: Maybe<string>;
  kind: Maybe<string>;
  group: Maybe<string>;
  account: Maybe<string>;
  labels: Record<string, string>;
  priority: Maybe<number>;
  description: Maybe<string>;
  exitCode: Maybe<number>;
  timeLeft: Maybe<number>;
  queueTime: Maybe<number>;
  nodes: string[];
  schedulerIds: string[];
  timeBasis: string;
  status: string;
  /** True while the agent is still reading a backlog of the job's logs. Absent otherwise. */
  catchingUp?: boolean;
  currentStep: Maybe<number>;
  totalSteps: Maybe<number>;
  usualStepTime: Maybe<number>;
  loss: Maybe<number>;
  metrics: MetricValues;
  /** The job's total time, which is the sum of all categories. */
  trainingTime: Maybe<number>;
  goodput: Maybe<number>;
  runtimeGoodput: Maybe<number>;
  schedulingGoodput: Maybe<number>;
  efficiency: Efficiency;
  gpus: Maybe<number>;
  gpuSource: Maybe<string>;
  gpuModel: Maybe<string>;
  gpuHours: Maybe<number>;
  lostGpuHours: Maybe<number>;
  gpuCost: Maybe<number>;
  lostGpuCost: Maybe<number>;
  currency: Maybe<string>;
  /** This and the next two are absent unless the cost is partial. */
  isCostPartial?: boolean;
  unpricedGpuHours?: number;
  otherCosts?: OtherCost[];
  energyJoules: Maybe<number>;
  checkpointCount: number;
  lastCheckpointStep: Maybe<number>;
  avgCheckpointDuration: Maybe<number>;
  attemptCount: number;
  interruptionCount: number;
  /** The most recent interruptions, oldest first. `interruptionCount` counts all of them. */
  interruptions: Interruption[];
  /** The interruption that the job has not yet recovered from. Null if there is none. */
  pendingInterruption: Maybe<Interruption>;
  causes: { reason: string; node: Maybe<string>; count: number }[];
  phases: Record<string, Phase>;
  alertDetails: { alert: string; since: Maybe<string>; evidence: string }[];
  advice: Advice[];
  caveats: string[];
  caveatDetails: { code: string; text: string }[];
  confidence: Confidence;
  diverged: boolean;
  divergedStep: number | null;
  trainingStartTime: Maybe<string>;
  lastUpdated: Maybe<string>;
  /** Present in a report file, and in the response for a single job. */
  detail?: JobDetail;
}

type DetailedJob = Job & { detail: JobDetail };

/** What happened inside the productive time. Rates are the whole job's, during its steps. */
interface Efficiency {
  mfu: Maybe<number>;
  /** "tflops", "printed" or "counters". */
  mfuSource: Maybe<string>;
  /** Goodput times `mfu`. */
  overall: Maybe<number>;
  tflopsPerGpu: Maybe<number>;
  peakTflopsPerGpu: Maybe<number>;
  tokensPerSecond: Maybe<number>;
  samplesPerSecond: Maybe<number>;
  tokens: Maybe<number>;
  samples: Maybe<number>;
  costPerMillionTokens: Maybe<number>;
  dataWaitTime: Maybe<number>;
  slowdownTime: Maybe<number>;
  /** The best sustained pace, for steps like the job's latest ones. */
  bestStepTime: Maybe<number>;
  /** Oldest first. */
  slowdowns: Slowdown[];
  /** The worst comes first. */
  stragglers: { node: Maybe<string>; evidence: string }[];
}

/** A run of steps that took longer than the job's best sustained pace. */
interface Slowdown {
  fromStep: Maybe<number>;
  toStep: Maybe<number>;
  offset: Maybe<number>;
  duration: Maybe<number>;
  /** True if it lasted until the job's latest step. */
  isOngoing: boolean;
  stepTime: Maybe<number>;
  bestStepTime: Maybe<number>;
  /** What it cost, apart from added data wait. */
  lostTime: Maybe<number>;
  coincidedWith: { evidence: string }[];
}

interface Interruption {
  tInterrupt: Maybe<string>;
  /** Seconds of lost work. */
  tCh: Maybe<number>;
  /** Seconds of the stall that ended with the attempt's death. */
  tStall: Maybe<number>;
  /** Seconds spent waiting to be started again. */
  tRe: Maybe<number>;
  /** Seconds from the restart to its first step. */
  tRm: Maybe<number>;
  /** The sum of those four durations. */
  cost: Maybe<number>;
  gpuSeconds: Maybe<number>;
  gpuCost: Maybe<number>;
  reason: string;
  checkpointStep: Maybe<number>;
  lastStep: Maybe<number>;
  node: Maybe<string>;
  rank: Maybe<number>;
  gpu: Maybe<string>;
  /** The ranks that never joined a collective that timed out. */
  missingRanks: { rank: number; node: Maybe<string> }[];
  missingRanksEvidence: Maybe<string>;
  /** The log line that shows the cause. */
  evidence: Maybe<string>;
}

/** The totals of a named part of a job that its profile defines, such as a trial. */
interface Phase {
  count: number;
  totalTime: Maybe<number>;
  lastTime: Maybe<number>;
  outcomes?: Record<string, number>;
}

interface Advice {
  kind: string;
  node?: string;
  title: string;
  /** How the savings were calculated, in words. */
  arithmetic: string;
  savedSeconds: Maybe<number>;
  savedGpuHours: Maybe<number>;
  savedCost: Maybe<number>;
  goodput: Maybe<number>;
  /** The kinds of other advice that would recover some of the same time. */
  overlaps: string[];
}

interface JobDetail {
  timeline: Span[];
  attempts: Attempt[];
  stepTimes: StepTime[];
  samples: Sample[];
  evaluations: Sample[];
  checkpoints: Checkpoint[];
  trials: Trial[];
}

/**
 * A stretch of the timeline. In compacted history it has no `category`, and has `times` instead.
 */
interface Span {
  offset: number;
  duration: number;
  category: Maybe<Category>;
  times?: CategoryTimes;
  attempt: Maybe<number>;
  fromStep: number;
  toStep: number;
}

/** A run of steps, with their mean time. `fromStep` is the number of steps done before it. */
interface StepTime {
  offset: number;
  duration: number;
  fromStep: number;
  toStep: number;
  stepTime: number;
  /** The part of `stepTime` that was spent waiting for input. */
  dataWait: Maybe<number>;
}

/** One start of a job, until it stops. Attempts are numbered from 1. */
interface Attempt {
  number: number;
  start: Maybe<string>;
  offset: Maybe<number>;
  duration: Maybe<number>;
  firstStep: Maybe<number>;
  lastStep: Maybe<number>;
  nodes: string[];
  outcome: string;
  reason: Maybe<string>;
  /** An index into the job's `interruptions`. Null if the attempt was not interrupted. */
  interruption: Maybe<number>;
}

/** The metrics of one step line or one evaluation. */
interface Sample {
  step: Maybe<number>;
  timestamp: Maybe<string>;
  offset: Maybe<number>;
  attempt: Maybe<number>;
  /** True if a rollback discarded this step. */
  lost: boolean;
  values: MetricValues;
}

interface Checkpoint extends Sample {
  path: Maybe<string>;
  saveDuration: Maybe<number>;
  inferred: boolean;
  diverged: boolean;
}

/** One trial of a hyperparameter sweep. */
interface Trial {
  id: Maybe<string>;
  state: string;
  hyperparameters: Record<string, string>;
  start: Maybe<string>;
  duration: Maybe<number>;
  steps: Maybe<number>;
  value: Maybe<number>;
}

/** The totals of several jobs. A "sized" job is one whose GPU count is known. */
interface JobGroup {
  key: Maybe<string>;
  jobCount: number;
  catchingUpJobCount: number;
  estimatedJobCount: number;
  confidence: Confidence;
  sizedJobCount: number;
  unsizedJobCount: number;
  interruptionCount: number;
  goodput: Maybe<number>;
  unsizedGoodput: Maybe<number>;
  gpuSeconds: Maybe<CategoryTimes>;
  gpuHours: Maybe<number>;
  lostGpuHours: Maybe<number>;
  gpuCost: Maybe<number>;
  lostGpuCost: Maybe<number>;
  currency: Maybe<string>;
  isCostPartial: boolean;
  unpricedGpuHours: Maybe<number>;
  otherCosts: OtherCost[];
}

/** A cost in another currency than that of its job or group. */
interface OtherCost {
  currency: string;
  gpuCost: number;
}

/**
 * The totals of all jobs, and of the groups that `by` (a namespace or a label) divides them into.
 */
interface Rollup {
  by: string;
  groups: JobGroup[];
  total: JobGroup;
  caveats: string[];
}

/** The response of `api/v1/jobs`, which is also what a report file embeds. */
interface Snapshot {
  rollup: Rollup;
  /** Absent unless jobs may be missing. */
  partial?: { caveats: string[] };
  jobs: Job[];
  suspectNodes: {
    node: string;
    failures: number;
    lostGpuHours: Maybe<number>;
    isPartial: boolean;
  }[];
}

interface Gpu {
  index: number;
  uuid: Maybe<string>;
  model: Maybe<string>;
  state: string;
  problem: Maybe<string>;
  defects: { kind: string }[];
  utilization: Maybe<number>;
  memoryUsedBytes: Maybe<number>;
  memoryTotalBytes: Maybe<number>;
  temperatureCelsius: Maybe<number>;
  powerWatts: Maybe<number>;
  usage: Maybe<string>;
  jobs: string[];
  holders: GpuHolder[];
  alerts: { name: string; evidence: string }[];
}

/** A pod, Slurm job, container, systemd unit or process that is using a GPU. */
interface GpuHolder {
  kind: string;
  name: Maybe<string>;
  namespace: Maybe<string>;
  job: Maybe<string>;
  jobName: Maybe<string>;
}

/** The response of `api/v1/gpus`. */
interface GpuInventory {
  gpus: Gpu[];
  driver: { state: string; version: Maybe<string>; problem: Maybe<string> };
}

/** The response of `api/v1/history`. `utilization` has one entry for each of `times`. */
interface GpuHistory {
  gpus: { uuid: string; times: string[]; utilization: Maybe<number>[] }[];
}
