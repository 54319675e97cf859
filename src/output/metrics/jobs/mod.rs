//! The points of jobs and sweeps, and how long a finished job's go on.

mod limit;

use std::collections::{BTreeMap, BTreeSet};

use super::definitions::*;
use crate::model::export_progress::SeriesProgress;
use crate::model::snapshot::{
    Alert, Category, Job, PerCategory, Seconds, Snapshot, Status, SweepSums,
};
use crate::output::attributes::{Labels, chosen, identity};
use crate::util::time::Time;
use limit::Counts;

/// How long a finished job's series go on.
pub const FINISHED_SERIES_TTL_SECS: f64 = 300.0;

/// What has been said of each job so far.
#[derive(Default)]
pub struct JobSeries {
    pub said: BTreeMap<String, SeriesProgress>,
    /// A job's last totals have been said only once a collector has taken them.
    pub are_pushed: bool,
    /// The keys of the jobs that the last points had no room for.
    left_out: BTreeSet<String>,
}

impl JobSeries {
    /// The totals of all jobs and sweeps, and then the detail. Also returns how many are past a limit.
    pub fn points(
        &mut self,
        snapshot: &Snapshot,
        tags: &BTreeMap<String, String>,
        now: Time,
    ) -> (Vec<Point>, u64) {
        let mut jobs = self.jobs_to_export(snapshot, now);
        // Past the limit, a finished job waits for those that finished before it to leave.
        jobs.sort_by_cached_key(|job| {
            (job.status.is_final(), self.said[&job.key()].finished_since.is_none())
        });
        let of_jobs = jobs.iter().map(|job| Subject::Job(job, &self.said[&job.key()]));
        let subjects: Vec<Subject<'_>> =
            snapshot.groups.iter().map(Subject::Sweep).chain(of_jobs).collect();
        let wanted: Vec<_> =
            subjects.iter().map(|subject| (subject.namespace(), subject.counts())).collect();
        let allowed = limit::allow(&wanted);

        let (mut points, mut detail) = (Vec::new(), Vec::new());
        for (subject, allowed) in subjects.iter().zip(&allowed) {
            subject.add_points(Part::Totals, allowed.totals, tags, &mut points);
            subject.add_points(Part::Detail, allowed.detail, tags, &mut detail);
        }
        points.append(&mut detail);
        let all: usize = wanted.iter().map(|(_, counts)| counts.totals + counts.detail).sum();
        let refused = (all - points.len()) as u64;

        let of_jobs = jobs.iter().zip(&allowed[snapshot.groups.len()..]);
        self.left_out =
            of_jobs.filter(|(_, allowed)| allowed.totals == 0).map(|(job, _)| job.key()).collect();
        if !self.are_pushed {
            self.taken(snapshot, now);
        }
        (points, refused)
    }

    /// The live jobs, and the finished ones whose series have not ended. Brings `said` up to date.
    fn jobs_to_export<'a>(&mut self, snapshot: &'a Snapshot, now: Time) -> Vec<&'a Job> {
        let (mut before, mut jobs) = (std::mem::take(&mut self.said), Vec::new());
        for job in &snapshot.jobs {
            let said = before.remove(&job.key()).unwrap_or_default();
            let said = self.said.entry(job.key()).or_insert(said);
            if !job.is_exportable() {
                continue;
            }
            if !job.status.is_final() {
                said.finished_since = None;
            }
            said.blames.extend(job.causes.iter().map(|each| (each.reason, each.node.clone())));
            if said.finished_since.is_none_or(|since| now - since <= FINISHED_SERIES_TTL_SECS) {
                jobs.push(job);
            }
        }
        jobs
    }

    /// Notes that the last points were delivered. Returns whether a finished job was new among them.
    pub fn taken(&mut self, snapshot: &Snapshot, now: Time) -> bool {
        let mut is_news = false;
        for job in snapshot.jobs.iter().filter(|job| job.status.is_final() && job.is_exportable()) {
            if let Some(said) =
                self.said.get_mut(&job.key()).filter(|own| own.finished_since.is_none())
                && !self.left_out.contains(&job.key())
            {
                (said.finished_since, is_news) = (Some(now), true);
            }
        }
        is_news
    }
}

/// Takes one series: its metric, its own labels and its value. An unknown value makes no series.
type Add<'a> = dyn FnMut(&'static Metric, &[(&str, &str)], Option<f64>) + 'a;

/// What a set of series is about.
enum Subject<'a> {
    Job(&'a Job, &'a SeriesProgress),
    Sweep(&'a SweepSums),
}

#[derive(Clone, Copy)]
enum Part {
    Totals,
    Detail,
}

impl<'a> Subject<'a> {
    fn namespace(&self) -> Option<&'a str> {
        match *self {
            Self::Job(job, _) => job.namespace.as_deref(),
            Self::Sweep(sweep) => sweep.namespace.as_deref(),
        }
    }

    fn list(&self, part: Part, add: &mut Add<'_>) {
        match (self, part) {
            (Self::Job(job, said), Part::Totals) => list_job_totals(job, said, add),
            (Self::Job(job, _), Part::Detail) => list_job_detail(job, add),
            (Self::Sweep(sweep), Part::Totals) => list_sweep_totals(sweep, add),
            (Self::Sweep(_), Part::Detail) => {}
        }
    }

    /// It builds no point, so that series past the limit take no memory.
    fn counts(&self) -> Counts {
        let count = |part| {
            let mut count = 0;
            self.list(part, &mut |_, _, value| count += usize::from(value.is_some()));
            count
        };
        Counts { totals: count(Part::Totals), detail: count(Part::Detail) }
    }

    /// Adds the first `count` series of that part.
    fn add_points(
        &self,
        part: Part,
        count: usize,
        tags: &BTreeMap<String, String>,
        points: &mut Vec<Point>,
    ) {
        if count == 0 {
            return;
        }
        let (identity, start) = match self {
            Self::Job(job, _) => (identity(job, tags), job.training_start_time.map(|at| at.0)),
            Self::Sweep(sweep) => (sweep_identity(sweep, tags), sweep.start),
        };
        let end = points.len() + count;
        self.list(part, &mut |metric, labels, value| {
            if let Some(value) = value
                && points.len() < end
            {
                let own = labels.iter().map(|&(key, value)| (key.to_owned(), value.to_owned()));
                let labels = identity.iter().cloned().chain(own).collect();
                points.push(Point { metric, labels, value, start });
            }
        });
    }
}

fn sweep_identity(sweep: &SweepSums, tags: &BTreeMap<String, String>) -> Labels {
    let mut identity = chosen(&sweep.labels, tags);
    identity.push(("goodput.group.name".to_owned(), sweep.name.clone()));
    identity.extend(sweep.namespace.clone().map(|name| ("k8s.namespace.name".to_owned(), name)));
    identity
}

fn list_sweep_totals(group: &SweepSums, add: &mut Add<'_>) {
    add(GROUP_RATIO, &[], group.goodput());
    add(GROUP_START, &[], group.start);
    add(GROUP_SUMS_ONLY, &[], Some(group.is_sums_only.into()));
    add(GROUP_INTERRUPTIONS, &[], Some(group.interruptions as f64));
    for category in Category::ALL {
        let seconds = |all: Option<PerCategory>| all.map(|all| Seconds(all[category]).rounded());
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

fn list_job_totals(job: &Job, said: &SeriesProgress, add: &mut Add<'_>) {
    add(CATCHING_UP, &[], job.catching_up.then_some(1.0));
    add(RATIO, &[], job.goodput);
    add(RUNTIME_RATIO, &[], job.runtime_goodput);
    for category in Category::ALL {
        add(
            TIME,
            &[("goodput.category", category.name())],
            seconds(job.times.get(category).map(Seconds)),
        );
    }
    for category in Category::ALL {
        let labels = [
            ("goodput.category", category.name()),
            ("goodput.currency", job.currency.as_deref().unwrap_or_default()),
        ];
        add(GPU_TIME, &labels[..1], job.gpu_seconds.map(|own| own.get(category)));
        add(COST, &labels, job.gpu_costs.map(|own| own.get(category)));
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
    for (reason, node) in &said.blames {
        let blame = job.causes.iter().find(|each| (each.reason, &each.node) == (*reason, node));
        let labels: Vec<_> = [("goodput.reason", reason.name())]
            .into_iter()
            .chain(node.as_deref().map(|node| ("goodput.node", node)))
            .collect();
        add(INTERRUPTIONS, &labels, Some(blame.map_or(0.0, |blame| blame.count as f64)));
    }
}

fn list_job_detail(job: &Job, add: &mut Add<'_>) {
    add(VALUE, &[("goodput.metric", "loss")], job.loss);
    for (name, value) in &job.metrics {
        add(VALUE, &[("goodput.metric", name)], Some(*value));
    }
    for (name, phase) in &job.phases {
        let sites =
            phase.sites.iter().map(|(site, part)| (Some(("goodput.site", site.as_str())), part));
        let rest = if phase.sites.is_empty() { Some(phase) } else { phase.at_no_site.as_deref() };
        for (site, part) in sites.chain(rest.map(|part| (None, part))) {
            let labels: Vec<_> =
                [("goodput.phase", name.as_str())].into_iter().chain(site).collect();
            add(PHASE_COUNT, &labels, Some(part.count as f64));
            add(PHASE_TIME, &labels, seconds(part.total_time));
            add(PHASE_DURATION, &labels, seconds(part.last_time));
            for (outcome, count) in &part.outcomes {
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

    #[test]
    fn a_finished_jobs_series_go_on_for_five_minutes_and_hold_nothing_unknown() {
        let snapshot = Snapshot {
            jobs: vec![Job { status: Status::Succeeded, ..Job::default() }],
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
            let snapshot = Snapshot::of(vec![Job { catching_up, is_half_read, ..Job::default() }]);
            let (points, _) = JobSeries::default().points(&snapshot, &BTreeMap::new(), 0.0);
            (points.iter().filter(|point| point.metric == CATCHING_UP).count(), points.len())
        };
        let (marks, usual) = marks_and_all(false, false);
        assert_eq!(marks, 0);
        assert_eq!(marks_and_all(true, false), (1, usual + 1));
        assert_eq!(marks_and_all(true, true), (0, 0));
    }

    #[test]
    fn a_job_that_ends_in_an_outage_is_stated_until_a_collector_has_taken_it() {
        let snapshot = Snapshot {
            jobs: vec![Job { status: Status::Succeeded, ..Job::default() }],
            ..Snapshot::default()
        };
        let mut series = JobSeries { are_pushed: true, ..JobSeries::default() };
        let is_stated = |series: &mut JobSeries, now| {
            !series.points(&snapshot, &BTreeMap::new(), now).0.is_empty()
        };
        assert!(is_stated(&mut series, 0.0) && is_stated(&mut series, 9000.0));
        assert!(series.taken(&snapshot, 9000.0));
        assert!(is_stated(&mut series, 9300.0) && !is_stated(&mut series, 9301.0));
    }

    #[test]
    fn a_job_with_too_many_series_keeps_its_totals_and_costs_no_other_job_any() {
        let metrics = (0..5000).map(|number| (number.to_string(), 1.0)).collect();
        let wordy = Job { id: "a".to_owned(), metrics, ..Job::default() };
        let snapshot = Snapshot { jobs: vec![wordy, Job::default()], ..Snapshot::default() };
        let (points, refused) = JobSeries::default().points(&snapshot, &BTreeMap::new(), 0.0);
        assert_eq!((points.len(), refused), (limit::MAX_SERIES_PER_JOB + 16, 1016));
        assert_eq!(points.iter().filter(|point| point.metric == CHECKPOINTS).count(), 2);
    }

    /// Each has 16 series of totals.
    fn jobs_in(namespace: &str, count: usize, values: usize) -> Vec<Job> {
        let job = |number| Job {
            id: format!("{namespace}-{number}"),
            namespace: Some(namespace.to_owned()),
            metrics: (0..values).map(|number| (number.to_string(), 1.0)).collect(),
            ..Job::default()
        };
        (0..count).map(job).collect()
    }

    /// For each namespace, how many jobs have their totals, and how many series of detail it has.
    fn exported<const N: usize>(jobs: [Vec<Job>; N]) -> [(usize, usize); N] {
        let snapshot = Snapshot { jobs: jobs.concat(), ..Snapshot::default() };
        let (points, _) = JobSeries::default().points(&snapshot, &BTreeMap::new(), 0.0);
        assert!(points.len() <= limit::MAX_SERIES);
        jobs.map(|jobs| {
            let label = ("k8s.namespace.name".to_owned(), jobs[0].namespace.clone().unwrap());
            let count = |metric| {
                let of_metric = points.iter().filter(|point| point.metric == metric);
                of_metric.filter(|point| point.labels.contains(&label)).count()
            };
            (count(CHECKPOINTS), count(VALUE))
        })
    }

    #[test]
    fn all_totals_come_before_detail_and_namespaces_share_the_rest() {
        let jobs = [jobs_in("a", 20, 3000), jobs_in("b", 2000, 0), jobs_in("c", 5, 3000)];
        let half_of_the_rest = (limit::MAX_SERIES - 2025 * 16) / 2;
        assert_eq!(exported(jobs), [(20, half_of_the_rest), (2000, 0), (5, half_of_the_rest)]);
    }

    #[test]
    fn namespaces_with_too_many_jobs_share_equally_and_cost_a_small_one_nothing() {
        let [a, b, small] =
            exported([jobs_in("a", 3000, 1), jobs_in("b", 1900, 1), jobs_in("z", 2, 9)]);
        assert_eq!((a.0, b.0, small), (1530, 1530, (2, 18)));
    }

    #[test]
    fn a_finished_job_that_found_no_room_is_exported_once_there_is_some() {
        let mut jobs = jobs_in("a", 4000, 0);
        jobs.iter_mut().for_each(|job| job.status = Status::Succeeded);
        let snapshot = Snapshot { jobs, ..Snapshot::default() };
        let mut series = JobSeries { are_pushed: true, ..JobSeries::default() };
        let jobs_exported = [0.0, 301.0, 602.0].map(|now| {
            let (points, _) = series.points(&snapshot, &BTreeMap::new(), now);
            series.taken(&snapshot, now);
            points.len() / 16
        });
        assert_eq!(jobs_exported, [3125, 875, 0]);
    }
}
