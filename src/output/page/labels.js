// The words that the page shows for the codes in the JSON: time categories, statuses, interruption
// reasons and alerts.

/**
 * The categories that a job's time is divided into, in display order. `field` names the job's total
 * in the JSON, and `meaning` is the tooltip. Each key is also a CSS class that sets the colour.
 * @type {Record<Category, {label: string, field: TimeField, meaning: string}>}
 */
const CATEGORIES = {
  productive: {
    label: "Productive",
    field: "productiveTime",
    meaning: "Training steps whose results were kept",
  },
  lost_work: {
    label: "Lost work",
    field: "lostWorkTime",
    meaning:
      "Training steps that were discarded because the job stopped before its next checkpoint",
  },
  stall: {
    label: "Stall",
    field: "stallTime",
    meaning: "The job was running, but its next step was overdue",
  },
  reschedule: {
    label: "Reschedule",
    field: "rescheduleTime",
    meaning: "Waiting to be started again after an interruption",
  },
  resume: {
    label: "Resume",
    field: "resumeTime",
    meaning: "From a restart to its first step, including loading the checkpoint",
  },
  checkpoint: {
    label: "Checkpoint",
    field: "checkpointSaveTime",
    meaning: "Training was paused while a checkpoint was written",
  },
  evaluation: {
    label: "Evaluation",
    field: "evaluationTime",
    meaning: "Training was paused while the model was evaluated",
  },
  startup: {
    label: "Start-up",
    field: "startupTime",
    meaning: "From the job's first log line to its first step",
  },
  shutdown: {
    label: "Shutdown",
    field: "shutdownTime",
    meaning: "After the last step of a job that finished",
  },
};
const ALL_CATEGORIES = /** @type {Category[]} */ (Object.keys(CATEGORIES));

/** Labels for the codes that would be unclear if they were only capitalised. */
const CODE_LABELS = new Map([
  ["oom", "Out of memory"],
  ["nan", "NaN or infinite loss"],
  ["hardware", "Hardware fault"],
  ["network", "Network error"],
  ["storage", "Storage error"],
  ["unknown", "Cause unknown"],
  ["blind", "Cannot see progress"],
  ["slow", "Slow steps"],
  ["idle_gpu", "Idle GPU"],
  ["PendingRestart", "Pending restart"],
]);

/**
 * Returns the label for a status, an interruption reason, an alert or an outcome.
 * @param {string} code
 */
function codeLabel(code) {
  const capitalised = code.charAt(0).toUpperCase() + code.slice(1).replaceAll("_", " ");
  return CODE_LABELS.get(code) ?? capitalised;
}

/**
 * Describes the cause of an interruption, as in "Hardware fault on node-17".
 * @param {{reason: string, node: Maybe<string>}} cause
 */
function causeLabel({ reason, node }) {
  return node === null ? codeLabel(reason) : `${codeLabel(reason)} on ${node}`;
}

/** @param {Job} job */
function qualifiedName(job) {
  return job.namespace === null ? job.name : `${job.namespace}/${job.name}`;
}
