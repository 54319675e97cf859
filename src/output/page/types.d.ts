// The JSON that the page reads, as far as it reads it. Only the type checker sees this file.

type Maybe<T> = T | null;
type Values = Record<string, Maybe<number>>;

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
type Times = Partial<Record<Category, number>>;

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
  /** Absent when false. */
  catchingUp?: boolean;
  currentStep: Maybe<number>;
  totalSteps: Maybe<number>;
  usualStepTime: Maybe<number>;
  avgTflopsPerGpu: Maybe<number>;
  loss: Maybe<number>;
  metrics: Values;
  trainingTime: Maybe<number>;
  goodput: Maybe<number>;
  runtimeGoodput: Maybe<number>;
  schedulingGoodput: Maybe<number>;
  gpus: Maybe<number>;
  gpuSource: Maybe<string>;
  gpuModel: Maybe<string>;
  gpuHours: Maybe<number>;
  lostGpuHours: Maybe<number>;
  gpuCost: Maybe<number>;
  lostGpuCost: Maybe<number>;
  currency: Maybe<string>;
  energyJoules: Maybe<number>;
  checkpointCount: number;
  lastCheckpointStep: Maybe<number>;
  avgCheckpointDuration: Maybe<number>;
  attemptCount: number;
  interruptionCount: number;
  interruptions: Interruption[];
  pendingInterruption: Maybe<Interruption>;
  causes: { reason: string; node: Maybe<string>; count: number }[];
  phases: Record<string, Phase>;
  alertDetails: { alert: string; since: Maybe<string>; evidence: string }[];
  advice: Advice[];
  caveats: string[];
  trainingStartTime: Maybe<string>;
  lastUpdated: Maybe<string>;
  detail?: Detail;
}

type DetailedJob = Job & { detail: Detail };

interface Interruption {
  tInterrupt: Maybe<string>;
  tCh: Maybe<number>;
  tRe: Maybe<number>;
  tRm: Maybe<number>;
  cost: Maybe<number>;
  gpuSeconds: Maybe<number>;
  gpuCost: Maybe<number>;
  reason: string;
  checkpointStep: Maybe<number>;
  lastStep: Maybe<number>;
  node: Maybe<string>;
  rank: Maybe<number>;
  gpu: Maybe<string>;
  evidence: Maybe<string>;
}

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
  arithmetic: string;
  savedSeconds: Maybe<number>;
  savedGpuHours: Maybe<number>;
  savedCost: Maybe<number>;
  goodput: Maybe<number>;
  overlaps: string[];
}

interface Detail {
  timeline: Span[];
  attempts: Attempt[];
  samples: Sample[];
  evaluations: Sample[];
  checkpoints: Save[];
  trials: Trial[];
}

interface Span {
  offset: number;
  duration: number;
  category: Maybe<Category>;
  times?: Times;
  attempt: Maybe<number>;
  fromStep: number;
  toStep: number;
}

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
  interruption: Maybe<number>;
}

interface Sample {
  step: Maybe<number>;
  timestamp: Maybe<string>;
  offset: Maybe<number>;
  attempt: Maybe<number>;
  lost: boolean;
  values: Values;
}

interface Save extends Sample {
  path: Maybe<string>;
  saveDuration: Maybe<number>;
  inferred: boolean;
}

interface Trial {
  id: Maybe<string>;
  state: string;
  hyperparameters: Record<string, string>;
  start: Maybe<string>;
  duration: Maybe<number>;
  steps: Maybe<number>;
  value: Maybe<number>;
}

interface Group {
  key: Maybe<string>;
  jobCount: number;
  catchingUpJobCount: number;
  sizedJobCount: number;
  unsizedJobCount: number;
  interruptionCount: number;
  goodput: Maybe<number>;
  unsizedGoodput: Maybe<number>;
  gpuSeconds: Maybe<Times>;
  gpuHours: Maybe<number>;
  lostGpuHours: Maybe<number>;
  gpuCost: Maybe<number>;
  lostGpuCost: Maybe<number>;
  currency: Maybe<string>;
}

interface Rollup {
  by: string;
  groups: Group[];
  total: Group;
  caveats: string[];
}

interface Snapshot {
  rollup: Rollup;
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
  utilization: Maybe<number>;
  memoryUsedBytes: Maybe<number>;
  memoryTotalBytes: Maybe<number>;
  temperatureCelsius: Maybe<number>;
  powerWatts: Maybe<number>;
  usage: Maybe<string>;
  jobs: string[];
  holders: Holder[];
  alerts: { name: string; evidence: string }[];
}

interface Holder {
  kind: string;
  name: Maybe<string>;
  namespace: Maybe<string>;
  job: Maybe<string>;
  jobName: Maybe<string>;
}

interface Inventory {
  gpus: Gpu[];
  driver: { state: string; version: Maybe<string>; problem: Maybe<string> };
}

interface GpuHistory {
  gpus: { uuid: string; times: string[]; utilization: Maybe<number>[] }[];
}
