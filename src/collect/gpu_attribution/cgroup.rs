//! Reads from `/proc/PID/cgroup` which pod, container, Slurm job or systemd unit a process is in.
//!
//! Seen from another cgroup namespace, a path has lost its first components. So the patterns here
//! may match anywhere in a path.

use crate::util::text::printable;

/// What a cgroup was created for. If the hierarchies of cgroup v1 disagree, the variant that is
/// declared first wins.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CgroupOwner {
    Slurm(u64),
    /// A Slurm job whose cgroup is named after its SLUID, such as `s5K1KKYAYG5D00`. Only the
    /// environment of its processes gives the job's number.
    Sluid(String),
    /// A pod, by its UID.
    Pod(String),
    Container(String),
    /// A systemd service. A user's service is named like `user@1000.service/train.service`.
    Unit(String),
}

/// The cgroup that contains all of a `CgroupOwner`'s processes, in one hierarchy.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CgroupPath {
    /// The hierarchy's controllers, such as `cpu,cpuacct`. Empty for cgroup v2.
    pub controllers: String,
    pub path: String,
}

/// What one process's cgroups say about it.
#[derive(Clone, Debug, Default)]
pub struct CgroupMembership {
    /// `None` for a login session and the like.
    pub group: Option<CgroupOwner>,
    pub paths: Vec<CgroupPath>,
    /// Whether the process is in the step of a Slurm job that runs its script or its shell.
    pub is_batch_step: bool,
}

pub fn parse(text: &str) -> CgroupMembership {
    let parse_line = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let parts: Vec<_> = path.split('/').collect();
        let (depth, group) = classify(&parts)?;
        Some((
            group,
            CgroupPath { controllers: controllers.to_owned(), path: parts[..=depth].join("/") },
        ))
    };
    let found: Vec<_> = text.lines().filter_map(parse_line).collect();
    let group = found.iter().map(|(group, _)| group).min().cloned();
    let matching = found.into_iter().filter(|(found, _)| Some(found) == group.as_ref());
    CgroupMembership {
        paths: matching.map(|(_, path)| path).collect(),
        group,
        is_batch_step: text.contains("/step_batch") || text.contains("/step_interactive"),
    }
}

/// Returns the owner of a cgroup path, and the index of the component that is the owner's cgroup.
fn classify(parts: &[&str]) -> Option<(usize, CgroupOwner)> {
    // Users choose the names below their service manager, and could imitate another's pod or Slurm
    // job.
    let trusted_depth =
        parts.iter().position(|part| part.starts_with("user@")).unwrap_or(parts.len());
    let innermost = |end: usize, read: &dyn Fn(usize) -> Option<CgroupOwner>| {
        (0..end).rev().find_map(|depth| Some((depth, read(depth)?)))
    };
    innermost(trusted_depth, &|depth| slurm_job(parts, depth))
        .or_else(|| innermost(trusted_depth, &|depth| pod(parts[depth])))
        .or_else(|| innermost(parts.len(), &|depth| container(parts[depth])))
        .or_else(|| {
            innermost(parts.len(), &|depth| unit(parts[depth], parts[..depth].get(trusted_depth)))
        })
}

fn slurm_job(parts: &[&str], depth: usize) -> Option<CgroupOwner> {
    let (part, parent) = (parts[depth], parts[..depth].last().copied().unwrap_or_default());
    let has_step = parts.get(depth + 1).is_some_and(|next| next.starts_with("step_"));
    if !(has_step || parent.ends_with("slurmstepd.scope") || parent.starts_with("uid_")) {
        return None;
    }
    if let Some(number) = part.strip_prefix("job_") {
        return number.parse().ok().map(CgroupOwner::Slurm);
    }
    let is_sluid = part.len() == 14
        && part.starts_with('s')
        && part.bytes().all(|byte| byte.is_ascii_alphanumeric());
    is_sluid.then(|| CgroupOwner::Sluid(part.to_owned()))
}

fn pod(part: &str) -> Option<CgroupOwner> {
    let name = part.split_once(".slice").map_or(part, |(name, _)| name);
    let uid = name.strip_prefix("pod").or_else(|| Some(name.rsplit_once("-pod")?.1))?;
    // A static pod's UID is a bare hash.
    let is_uid = matches!(uid.len(), 32 | 36)
        && uid.bytes().all(|byte| byte.is_ascii_hexdigit() || b"-_".contains(&byte));
    is_uid.then(|| CgroupOwner::Pod(uid.replace('_', "-")))
}

fn container(part: &str) -> Option<CgroupOwner> {
    let id = part.strip_suffix(".scope").unwrap_or(part).rsplit(['-', ':']).next()?;
    let is_id = id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_id.then(|| CgroupOwner::Container(id.to_owned()))
}

fn unit(part: &str, manager: Option<&&str>) -> Option<CgroupOwner> {
    let is_service = part.ends_with(".service") && !part.starts_with("user@");
    let name = manager.map_or(part.to_owned(), |manager| format!("{manager}/{part}"));
    is_service.then(|| CgroupOwner::Unit(printable(name.as_bytes())))
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "0a1b2c3d-1111-2222-3333-444455556666";

    #[test]
    fn every_layout_gives_its_group_and_the_cgroup_that_holds_all_of_it() {
        let id = "ab".repeat(32);
        let hash = "c".repeat(32);
        let pod = CgroupOwner::Pod(UID.to_owned());
        let docker = CgroupOwner::Container(id.clone());
        let job = CgroupOwner::Slurm(42);
        let sluid = CgroupOwner::Sluid("s5K1KKYAYG5D00".to_owned());
        let unit = |name: &str| CgroupOwner::Unit(name.to_owned());
        // The group's cgroup ends at the bar.
        for (layout, want) in [
            ("/kubepods/podUID|/ID", &pod),
            ("/kubepods/burstable/podUID|/ID", &pod),
            ("/kubepods.slice/kubepods-podU_D.slice|/cri-containerd-ID.scope", &pod),
            ("/kubepods.slice/kubepods-besteffort-podU_D.slice|/crio-ID.scope/container", &pod),
            ("/kubepods.slice/kubepods-burstable-podU_D.slice|/docker-ID.scope", &pod),
            ("/system.slice/containerd.service/kubepods-podU_D.slice:cri-containerd:ID|", &pod),
            ("/../../podUID|/ID", &pod),
            ("/../../../kubepods-burstable-podU_D.slice|/cri-containerd-ID.scope", &pod),
            ("/docker/ID/kubelet/kubepods/podUID|/ID", &pod),
            ("/kubepods/podHASH|/ID", &CgroupOwner::Pod(hash.clone())),
            ("/docker/ID|", &docker),
            ("/system.slice/docker-ID.scope|", &docker),
            ("/../ID|", &docker),
            ("/user.slice/user@1000.service/user.slice/libpod-ID.scope|/container", &docker),
            ("/slurm/uid_1000/job_42|/step_0/task_0", &job),
            ("/slurm_node1/uid_1000/job_42|", &job),
            ("/system.slice/slurmstepd.scope/job_42|/step_batch/user/task_0", &job),
            ("/kubepods/podUID/ID/system.slice/slurmstepd.scope/job_42|/step_0/user", &job),
            ("/system.slice/slurmstepd.scope/s5K1KKYAYG5D00|/step_0/user/task_0", &sluid),
            ("/system.slice/train.service|", &unit("train.service")),
            (
                "/user.slice/user@1000.service/app.slice/train.service|",
                &unit("user@1000.service/train.service"),
            ),
        ] {
            let layout = layout.replace("U_D", &UID.replace('-', "_")).replace("UID", UID);
            let layout = layout.replace("ID", &id).replace("HASH", &hash);
            for line in ["0::", "4:cpu,cpuacct:"] {
                let found = parse(&format!("{line}{}\n", layout.replace('|', "")));
                assert_eq!(found.group.as_ref(), Some(want), "{layout}");
                assert_eq!(found.paths[0].path, layout.split('|').next().unwrap());
            }
        }
    }

    #[test]
    fn sessions_and_names_that_users_choose_are_no_group() {
        for path in [
            "/",
            "/user.slice/user-1000.slice/session-3.scope",
            "/user.slice/user@1000.service/app.slice/tmux-spawn-1.scope",
            "/user.slice/user@1000.service/job_42/step_0",
            &format!("/user.slice/user@1000.service/pod{UID}"),
            "/podcasts/job_42",
        ] {
            assert_eq!(parse(&format!("0::{path}")).group, None, "{path}");
        }
    }

    #[test]
    fn a_hierarchy_that_slurm_does_not_manage_is_not_the_jobs() {
        let found = parse("5:cpuacct:/system.slice/slurmd.service\n4:memory:/slurm/uid_0/job_7\n");
        assert_eq!((found.group, found.paths.len()), (Some(CgroupOwner::Slurm(7)), 1));
    }
}
