//! Turns the jobs and sweeps of a snapshot into points, and ends a finished job's series.

pub mod efficiency;
mod limit;

use std::collections::{BTreeMap, BTreeSet};

use super::definitions::*;
use crate::model::export_progress::SeriesProgress;
use crate::model::snapshot::{
    AccountedJob, Alert, Category, Job, PerCategory, Seconds, Snapshot, Status, SweepSums,
};
use crate::output::attributes::{Labels, job_attributes, merge_tags};
use crate::util::time::Time;
use limit::SeriesCounts;

/// How long a finished job's series are exported after its final totals were first delivered. It
/// spans several scrapes or pushes.
pub const FINISHED_SERIES_TTL_SECS: f64 = 300.0;

/// Produces the points of jobs and sweeps, and remembers what has been exported of each job.
///
/// Every scrape and push calls `points`. A push then calls `mark_delivered` once the collector has
/// the points. `ExportTracker` holds this behind a mutex.
#[derive(Default)]
pub struct JobSeries {
    /// By `Job::key`.
    pub progress: BTreeMap<String, SeriesProgress>,
    /// Whether metrics are pushed over OTLP. If not, points count as delivered as soon as they are
    /// built.
    pub is_pushed: bool,
    /// The keys of the jobs that the series limit left out of the last points.
    left_out: BTreeSet<String>,
}

impl JobSeries {
    /// Returns the totals of all jobs and sweeps followed by their detail, and the number of series
    /// that were left out because of a limit.
    pub fn points(
        &mut self,
        snapshot: &Snapshot,
        tags: &BTreeMap<String, String>,
        now: Time,
    ) -> (Vec<Point>, u64) {
        let mut jobs = self.jobs_to_export(snapshot, now);
        // At the limit, running jobs come first. A newly finished job waits until the series of
        // earlier ones expire.
        jobs.sort_by_cached_key(|job| {
            (job.status.is_final(), self.progress[&job.key()].finished_since.is_none())
        });
        let job_owners = jobs.iter().map(|job| SeriesOwner::Job(job, &self.progress[&job.key()]));
        let owners: Vec<SeriesOwner<'_>> =
            snapshot.sweeps.iter().map(SeriesOwner::Sweep).chain(job_owners).collect();
        let wanted: Vec<_> =
            owners.iter().map(|owner| (owner.namespace(), owner.counts())).collect();
        let allowed = limit::allow(&wanted);

        let mut points = Vec::new();
        let mut detail = Vec::new();
        for (owner, allowed) in owners.iter().zip(&allowed) {
            owner.add_points(SeriesTier::Totals, allowed.totals, tags, &mut points);
            owner.add_points(SeriesTier::Detail, allowed.detail, tags, &mut detail);
        }
        points.append(&mut detail);
        let wanted_count: usize =
            wanted.iter().map(|(_, counts)| counts.totals + counts.detail).sum();
        let refused = (wanted_count - points.len()) as u64;

        let allowances = jobs.iter().zip(&allowed[snapshot.sweeps.len()..]);
        self.left_out = allowances
            .filter(|(_, allowed)| allowed.totals == 0)
            .map(|(job, _)| job.key())
            .collect();
        if !self.is_pushed {
            self.mark_delivered(snapshot, now);
        }
        (points, refused)
    }

    /// Returns the running jobs, and the finished ones whose series have not expired. Updates
    /// `progress`, and forgets the jobs that are not in `snapshot`.
    fn jobs_to_export<'a>(&mut self, snapshot: &'a Snapshot, now: Time) -> Vec<&'a AccountedJob> {
        let mut previous = std::mem::take(&mut self.progress);
        let mut jobs = Vec::new();
        for job in &snapshot.jobs {
            let progress = previous.remove(&job.key()).unwrap_or_default();
            let progress = self.progress.entry(job.key()).or_insert(progress);
            if !job.is_exportable() {
                continue;
            }
            if !job.status.is_final() {
                progress.finished_since = None;
            }
            progress
                .interruption_causes
                .extend(job.causes.iter().map(|cause| (cause.reason, cause.node.clone())));
            if progress.finished_since.is_none_or(|since| now - since <= FINISHED_SERIES_TTL_SECS) {
                jobs.push(job);
            }
        }
        jobs
    }

    /// Records that the last points were delivered, which starts the expiry of finished jobs'
    /// series. Returns whether that changed any job's progress.
    pub fn mark_delivered(&mut self, snapshot: &Snapshot, now: Time) -> bool {
        let mut has_changed = false;
        for job in snapshot.jobs.iter().filter(|job| job.status.is_final() && job.is_exportable()) {
            if let Some(progress) = self
                .progress
                .get_mut(&job.key())
                .filter(|progress| progress.finished_since.is_none())
                && !self.left_out.contains(&job.key())
            {
                progress.finished_since = Some(now);
                has_changed = true;
            }
        }
        has_changed
    }
}

/// Receives one series: its metric, its labels apart from the owner's, and its value. An unknown
/// value produces no series.
pub type AddSeries<'a> = dyn FnMut(&'static Metric, &[(&str, &str)], Option<f64>) + 'a;

/// The job or sweep that a set of series describes.
enum SeriesOwner<'a> {
    Job(&'a Job, &'a SeriesProgress),
    Sweep(&'a SweepSums),
}

/// The two priorities of series, which `limit` explains.
#[derive(Clone, Copy)]
enum SeriesTier {
    Totals,
    Detail,
}

impl<'a> SeriesOwner<'a> {
    fn namespace(&self) -> Option<&'a str> {
        match *self {
            Self::Job(job, _) => job.namespace.as_deref(),
            Self::Sweep(sweep) => sweep.namespace.as_deref(),
        }
    }

    /// Passes each series of one tier to `add`.
    fn list(&self, tier: SeriesTier, add: &mut AddSeries<'_>) {
        match (self, tier) {
            (Self::Job(job, progress), SeriesTier::Totals) => list_job_totals(job, progress, add),
            (Self::Job(job, _), SeriesTier::Detail) => list_job_detail(job, add),
            (Self::Sweep(sweep), SeriesTier::Totals) => list_sweep_totals(sweep, add),
            (Self::Sweep(_), SeriesTier::Detail) => {}
        }
    }

    /// Counts the series without building points, so that those beyond the limit take no memory.
    fn counts(&self) -> SeriesCounts {
        let count = |tier| {
            let mut count = 0;
            self.list(tier, &mut |_, _, value| count += usize::from(value.is_some()));
            count
        };
        SeriesCounts { totals: count(SeriesTier::Totals), detail: count(SeriesTier::Detail) }
    }

    /// Adds the first `count` series of one tier.
    fn add_points(
        &self,
        tier: SeriesTier,
        count: usize,
        tags: &BTreeMap<String, String>,
        points: &mut Vec<Point>,
    ) {
        if count == 0 {
            return;
        }
        let (identity, start) = match self {
            Self::Job(job, _) => {
                (job_attributes(job, tags), job.training_start_time.map(|at| at.0))
            }
            Self::Sweep(sweep) => (sweep_identity(sweep, tags), sweep.start),
        };
        let end = points.len() + count;
        self.list(tier, &mut |metric, labels, value| {
            if let Some(value) = value
                && points.len() < end
            {
                let labels = labels.iter().map(|&(key, value)| (key.to_owned(), value.to_owned()));
                let labels = identity.iter().cloned().chain(labels).collect();
                points.push(Point { metric, labels, value, start });
            }
        });
    }
}

fn sweep_identity(sweep: &SweepSums, tags: &BTreeMap<String, String>) -> Labels {
    let mut identity = merge_tags(&sweep.labels, tags);
    identity.push(("goodput.group.name".to_owned(), sweep.name.clone()));
    identity.extend(sweep.namespace.clone().map(|name| ("k8s.namespace.name".to_owned(), name)));
    identity
}

fn list_sweep_totals(group: &SweepSums, add: &mut AddSeries<'_>) {
    add(GROUP_RATIO, &[], group.goodput());
    add(GROUP_START, &[], group.start);
    add(GROUP_SUMS_ONLY, &[], Some(group.is_sums_only.into()));
    add(GROUP_INTERRUPTIONS, &[], Some(group.interruptions as f64));
    for category in Category::ALL {
        let seconds =
            |times: Option<PerCategory>| times.map(|times| Seconds(times[category]).rounded());
        add(GROUP_TIME, &[("goodput.category", category.name())], seconds(group.times));
        add(GROUP_GPU_TIME, &[("goodput.category", category.name())], seconds(group.gpu_times));
    }
    for (state, count) in
        [("live", group.live), ("succeeded", group.succeeded), ("failed", group.failed)]
    {
        add(GROUP_JOBS, &[("goodput.state", state)], Some(count as f64));
    }
}

fn seconds(seconds: Option<Seconds>) -> Option<f64> {
    seconds.map(Seconds::rounded)
}

fn list_job_totals(job: &Job, progress: &SeriesProgress, add: &mut AddSeries<'_>) {
    add(CATCHING_UP, &[], job.catching_up.then_some(1.0));
    add(RATIO, &[], job.goodput);
    add(ESTIMATED, &[], job.confidence.map(|_| f64::from(job.is_estimate())));
    if let Some(reason) = job.estimate_reason() {
        add(ESTIMATE_REASON, &[("goodput.caveat", reason.code())], Some(1.0));
    }
    add(RUNTIME_RATIO, &[], job.runtime_goodput);
    for category in Category::ALL {
        add(
            TIME,
            &[("goodput.category", category.name())],
            seconds(job.times.get(category).map(Seconds)),
        );
    }
    // The series of an earlier currency stay, so that a change of currency takes no cost back.
    let earlier =
        job.other_costs.iter().map(|other| (Some(&other.currency), Some(other.gpu_costs)));
    let costs = earlier.chain([(job.currency.as_ref(), job.gpu_costs)]);
    for category in Category::ALL {
        let label = ("goodput.category", category.name());
        add(GPU_TIME, &[label], job.gpu_seconds.map(|totals| totals.get(category)));
        for (currency, totals) in costs.clone() {
            let currency = ("goodput.currency", currency.map_or("", String::as_str));
            add(COST, &[label, currency], totals.map(|totals| totals.get(category)));
        }
    }
    add(GPUS, &[], job.gpus);
    add(ENERGY, &[], job.energy_joules);
    add(START, &[], job.training_start_time.map(|start| start.0));
    add(STEP, &[], job.current_step.map(|step| step as f64));
    for status in Status::ALL {
        add(
            STATUS,
            &[("goodput.status", &format!("{status:?}"))],
            Some(f64::from(status == job.status)),
        );
    }
    for (alert, name) in Alert::ALL {
        add(ALERT, &[("goodput.alert", name)], Some(f64::from(job.alerts.contains(&alert))));
    }
    add(PROGRESS_AGE, &[], seconds(job.progress_age));
    add(STEP_DURATION, &[], seconds(job.usual_step_time));
    add(CHECKPOINT_DURATION, &[], seconds(job.last_checkpoint_duration));
    add(CHECKPOINTS, &[], Some(job.checkpoint_count as f64));
    for (reason, node) in &progress.interruption_causes {
        let cause = job.causes.iter().find(|cause| (cause.reason, &cause.node) == (*reason, node));
        let labels: Vec<_> = [("goodput.reason", reason.name())]
            .into_iter()
            .chain(node.as_deref().map(|node| ("goodput.node", node)))
            .collect();
        add(INTERRUPTIONS, &labels, Some(cause.map_or(0.0, |cause| cause.count as f64)));
    }
}

fn list_job_detail(job: &Job, add: &mut AddSeries<'_>) {
    add(VALUE, &[("goodput.metric", "loss")], job.loss);
    efficiency::list_figures(job, add);
    efficiency::list_stragglers(job, add);
    for (name, value) in &job.metrics {
        add(VALUE, &[("goodput.metric", name)], Some(*value));
    }
    for (name, phase) in &job.phases {
        let sites = phase
            .sites
            .iter()
            .map(|(site, totals)| (Some(("goodput.site", site.as_str())), totals));
        let rest = if phase.sites.is_empty() { Some(phase) } else { phase.at_no_site.as_deref() };
        for (site, totals) in sites.chain(rest.map(|totals| (None, totals))) {
            let labels: Vec<_> =
                [("goodput.phase", name.as_str())].into_iter().chain(site).collect();
            add(PHASE_COUNT, &labels, Some(totals.count as f64));
            add(PHASE_TIME, &labels, seconds(totals.total_time));
            add(PHASE_DURATION, &labels, seconds(totals.last_time));
            for (outcome, count) in &totals.outcomes {
                add(
                    PHASE_OUTCOMES,
                    &[&labels[..], &[("goodput.phase.outcome", outcome)]].concat(),
                    Some(*count as f64),
                );
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The series of a job of which nothing is known: its statuses, alerts and checkpoint count.
    const TOTALS: usize = Status::ALL.len() + Alert::ALL.len() + 1;

    #[test]
    fn a_finished_jobs_series_last_five_minutes_and_omit_unknown_values() {
        let snapshot = Snapshot {
            jobs: vec![AccountedJob::without_timeline(Job {
                status: Status::Succeeded,
                ..Job::default()
            })],
            ..Snapshot::default()
        };
        let mut series = JobSeries::default();
        let mut names_at = |now| {
            series
                .points(&snapshot, &BTreeMap::new(), now)
                .0
                .iter()
                .map(|point| point.metric.name)
                .collect::<BTreeSet<_>>()
        };
        assert_eq!(names_at(1000.0), [ALERT.name, CHECKPOINTS.name, STATUS.name].into());
        assert_eq!(names_at(1300.0).len(), 3);
        assert_eq!(names_at(1301.0).len(), 0);
    }

    #[test]
    fn a_job_that_is_catching_up_is_marked_and_a_half_read_one_has_no_series() {
        let marks_and_all = |catching_up, is_half_read| {
            let snapshot = Snapshot::from_jobs(vec![AccountedJob {
                job: Job { catching_up, ..Job::default() },
                is_half_read,
                ..AccountedJob::default()
            }]);
            let (points, _) = JobSeries::default().points(&snapshot, &BTreeMap::new(), 0.0);
            (points.iter().filter(|point| point.metric == CATCHING_UP).count(), points.len())
        };
        let (marks, usual) = marks_and_all(false, false);
        assert_eq!(marks, 0);
        assert_eq!(marks_and_all(true, false), (1, usual + 1));
        assert_eq!(marks_and_all(true, true), (0, 0));
    }

    #[test]
    fn a_job_that_ends_in_an_outage_is_exported_until_a_collector_accepts_it() {
        let snapshot = Snapshot {
            jobs: vec![AccountedJob::without_timeline(Job {
                status: Status::Succeeded,
                ..Job::default()
            })],
            ..Snapshot::default()
        };
        let mut series = JobSeries { is_pushed: true, ..JobSeries::default() };
        let is_exported = |series: &mut JobSeries, now| {
            !series.points(&snapshot, &BTreeMap::new(), now).0.is_empty()
        };
        assert!(is_exported(&mut series, 0.0) && is_exported(&mut series, 9000.0));
        assert!(series.mark_delivered(&snapshot, 9000.0));
        assert!(is_exported(&mut series, 9300.0) && !is_exported(&mut series, 9301.0));
    }

    #[test]
    fn a_job_with_too_many_series_keeps_its_totals_and_costs_no_other_job_any() {
        let metrics = (0..5000).map(|number| (number.to_string(), 1.0)).collect();
        let job_with_many_values =
            AccountedJob::without_timeline(Job { id: "a".to_owned(), metrics, ..Job::default() });
        let snapshot = Snapshot {
            jobs: vec![job_with_many_values, AccountedJob::default()],
            ..Snapshot::default()
        };
        let (points, refused) = JobSeries::default().points(&snapshot, &BTreeMap::new(), 0.0);
        assert_eq!(
            (points.len(), refused),
            (limit::MAX_SERIES_PER_JOB + TOTALS, 1000 + TOTALS as u64)
        );
        assert_eq!(points.iter().filter(|point| point.metric == CHECKPOINTS).count(), 2);
    }

    /// Returns `count` jobs, each with `TOTALS` series of totals and `values` series of detail.
    fn jobs_in(namespace: &str, count: usize, values: usize) -> Vec<AccountedJob> {
        let job = |number| {
            AccountedJob::without_timeline(Job {
                id: format!("{namespace}-{number}"),
                namespace: Some(namespace.to_owned()),
                metrics: (0..values).map(|number| (number.to_string(), 1.0)).collect(),
                ..Job::default()
            })
        };
        (0..count).map(job).collect()
    }

    /// Returns for each namespace how many jobs have their totals exported, and how many series of
    /// detail.
    fn exported<const N: usize>(jobs: [Vec<AccountedJob>; N]) -> [(usize, usize); N] {
        let snapshot = Snapshot { jobs: jobs.concat(), ..Snapshot::default() };
        let (points, _) = JobSeries::default().points(&snapshot, &BTreeMap::new(), 0.0);
        assert!(points.len() <= limit::MAX_SERIES);
        jobs.map(|jobs| {
            let label = ("k8s.namespace.name".to_owned(), jobs[0].namespace.clone().unwrap());
            let count = |metric| {
                let metric_points = points.iter().filter(|point| point.metric == metric);
                metric_points.filter(|point| point.labels.contains(&label)).count()
            };
            (count(CHECKPOINTS), count(VALUE))
        })
    }

    #[test]
    fn all_totals_come_before_detail_and_namespaces_share_the_rest() {
        let jobs = [jobs_in("a", 20, 3000), jobs_in("b", 2000, 0), jobs_in("c", 5, 3000)];
        let half_of_the_rest = (limit::MAX_SERIES - 2025 * TOTALS) / 2;
        let odd_one = (limit::MAX_SERIES - 2025 * TOTALS) % 2;
        assert_eq!(
            exported(jobs),
            [(20, half_of_the_rest + odd_one), (2000, 0), (5, half_of_the_rest)]
        );
    }

    #[test]
    fn namespaces_with_too_many_jobs_share_equally_and_cost_a_small_one_nothing() {
        let [a, b, small] =
            exported([jobs_in("a", 3000, 1), jobs_in("b", 1900, 1), jobs_in("z", 2, 9)]);
        let half = ((limit::MAX_SERIES - 1000) / TOTALS - 2) / 2;
        assert_eq!((a.0, b.0, small), (half, half, (2, 18)));
    }

    #[test]
    fn a_finished_job_that_found_no_room_is_exported_once_there_is_some() {
        let mut jobs = jobs_in("a", 4000, 0);
        jobs.iter_mut().for_each(|job| job.status = Status::Succeeded);
        let snapshot = Snapshot { jobs, ..Snapshot::default() };
        let mut series = JobSeries { is_pushed: true, ..JobSeries::default() };
        let jobs_exported = [0.0, 301.0, 602.0].map(|now| {
            let (points, _) = series.points(&snapshot, &BTreeMap::new(), now);
            series.mark_delivered(&snapshot, now);
            points.len() / TOTALS
        });
        let room = limit::MAX_SERIES / TOTALS;
        assert_eq!(jobs_exported, [room, 4000 - room, 0]);
    }
}
