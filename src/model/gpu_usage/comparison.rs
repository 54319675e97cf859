//! Decides whether a GPU was slow in one window: throttled, or unlike its peers on all nodes.
//!
//! The stages of a pipeline do different amounts of work, so their GPUs differ in utilisation, and
//! in how far the power limit lowers their clocks. Each rule here leaves those differences out.

use super::recent::{GpuWindows, RecentReadings, WindowMeans};
use super::symptom::{Difference, Symptom};

/// With fewer busy GPUs in a group than this, there is no majority to differ from.
const MIN_PEERS: usize = 3;
/// A GPU that is at most this busy is idle. It is not slow, and it is nobody's peer.
const MAX_IDLE_PERCENT: u16 = 2;
/// A GPU is slow if its utilisation is further than this from its peers' median.
const MAX_BUSY_DIFFERENCE_PERCENT: u16 = 25;
/// A GPU is slow if its clock is below this share of its peers' median. Healthy GPUs at one power
/// limit differ by several percent.
const MIN_RELATIVE_CLOCK: f64 = 0.85;
/// Two GPUs do the same work if their tensor cores' work differs by at most this share.
const MAX_SAME_WORK_DIFFERENCE: f64 = 0.1;

/// A busy GPU in one window.
struct Peer<'a> {
    means: &'a WindowMeans,
    busy_percent: u16,
    is_local: bool,
}

/// Returns what was wrong with `gpu`, which is one of `local`, in the window with these `means`.
pub fn diagnose(
    gpu: &GpuWindows,
    means: &WindowMeans,
    local: &RecentReadings,
    other_nodes: &[&RecentReadings],
) -> Option<Symptom> {
    if let Some(reason) = means.throttle {
        return Some(Symptom::Throttled(reason));
    }
    let own = Peer::if_busy(means, true)?;
    let remote = other_nodes.iter().flat_map(|node| &node.gpus).map(|gpu| (gpu, false));
    let peers: Vec<Peer<'_>> = (local.gpus.iter().map(|gpu| (gpu, true)).chain(remote))
        .filter(|(other, _)| other.peer_group == gpu.peer_group)
        .filter_map(|(other, is_local)| Peer::if_busy(other.window(means.index)?, is_local))
        .collect();
    if peers.len() < MIN_PEERS {
        return None;
    }
    low_clock(&own, &peers).or_else(|| odd_utilization(&own, &peers))
}

impl<'a> Peer<'a> {
    fn if_busy(means: &'a WindowMeans, is_local: bool) -> Option<Self> {
        let busy_percent = means.busy_percent.filter(|percent| *percent > MAX_IDLE_PERCENT)?;
        Some(Self { means, busy_percent, is_local })
    }
}

/// `peers` includes `own`, here and below.
fn low_clock(own: &Peer<'_>, peers: &[Peer<'_>]) -> Option<Symptom> {
    let value = own.means.clock_mhz?;
    let usual = median(peers, |means| means.clock_mhz)?;
    if f64::from(value) >= MIN_RELATIVE_CLOCK * f64::from(usual) {
        return None;
    }
    // A GPU with more work than its peers reaches the same power limit more often. If all are at
    // the limit throughout, only their tensor cores' work can show that it has no more.
    let tensor_work = own.means.tensor_mhz.zip(median(peers, |means| means.tensor_mhz));
    let has_more_work = own.means.capped_percent > 0
        && own.means.limit_watts >= median(peers, |means| means.limit_watts)
        && (own.means.capped_percent > median(peers, |means| Some(means.capped_percent))?
            || tensor_work.is_none_or(|(work, usual)| work > usual));
    // A GPU with little work lowers its own clock.
    let has_less_work = own.busy_percent.saturating_add(MAX_BUSY_DIFFERENCE_PERCENT)
        < median(peers, |means| means.busy_percent)?;
    (!has_more_work && !has_less_work).then_some(Symptom::LowClock(Difference { value, usual }))
}

/// A GPU that is late, as with a slow data loader, is less busy than those that spin while they wait
/// for it. If they sleep instead, it is more busy.
fn odd_utilization(own: &Peer<'_>, peers: &[Peer<'_>]) -> Option<Symptom> {
    let usual = median(peers, |means| means.busy_percent)?;
    let is_odd = |peer: &&Peer<'_>| peer.busy_percent.abs_diff(usual) > MAX_BUSY_DIFFERENCE_PERCENT;
    let odd: Vec<&Peer<'_>> = peers.iter().filter(is_odd).collect();
    // What several nodes show, or many of the GPUs, is how the job divides its work.
    if !is_odd(&own) || odd.iter().any(|peer| !peer.is_local) || MIN_PEERS * odd.len() > peers.len()
    {
        return None;
    }
    let has_same_work = match own.means.tensor_mhz.zip(median(peers, |means| means.tensor_mhz)) {
        Some((work, usual)) => {
            f64::from(work.abs_diff(usual)) <= MAX_SAME_WORK_DIFFERENCE * f64::from(usual)
        }
        // Without the counter, several odd GPUs may well be one stage of a pipeline.
        None => odd.len() == 1,
    };
    has_same_work.then_some(Symptom::OddUtilization(Difference { value: own.busy_percent, usual }))
}

/// Of two middle values, returns the higher. So if one of two nodes is slow, the other is usual.
fn median(peers: &[Peer<'_>], reading: fn(&WindowMeans) -> Option<u16>) -> Option<u16> {
    let mut values: Vec<u16> = peers.iter().filter_map(|peer| reading(peer.means)).collect();
    values.sort_unstable();
    values.get(values.len() / 2).copied()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::gpu::device::Throttle;

    const HEALTHY: WindowMeans = WindowMeans {
        index: 7,
        busy_percent: Some(97),
        clock_mhz: Some(1900),
        tensor_mhz: Some(800),
        limit_watts: Some(700),
        capped_percent: 25,
        throttle: None,
    };

    /// Returns the node and the index of each GPU that its own node finds slow.
    fn slow_gpus(nodes: &[&[WindowMeans]]) -> Vec<(usize, usize)> {
        let gpu = |means: &WindowMeans| GpuWindows { windows: vec![*means], ..Default::default() };
        let nodes: Vec<RecentReadings> = (nodes.iter())
            .map(|gpus| RecentReadings { window_secs: 60.0, gpus: gpus.iter().map(gpu).collect() })
            .collect();
        let mut slow = Vec::new();
        for (node, local) in nodes.iter().enumerate() {
            let mut others = Vec::from_iter(&nodes);
            others.remove(node);
            for (index, gpu) in local.gpus.iter().enumerate() {
                slow.extend(diagnose(gpu, &gpu.windows[0], local, &others).map(|_| (node, index)));
            }
        }
        slow
    }

    #[test]
    fn a_slow_gpu_or_node_is_found_among_its_peers() {
        let locked = WindowMeans { clock_mhz: Some(1200), capped_percent: 0, ..HEALTHY };
        let low_limit = WindowMeans { limit_watts: Some(350), capped_percent: 100, ..locked };
        let late = WindowMeans { busy_percent: Some(55), ..HEALTHY };
        let hot = WindowMeans { throttle: Some(Throttle::SoftwareThermal), ..HEALTHY };
        for slow in [locked, low_limit, late, hot] {
            assert_eq!(slow_gpus(&[&[HEALTHY], &[slow], &[HEALTHY]]), [(1, 0)], "{slow:?}");
            let whole_node = slow_gpus(&[&[HEALTHY; 2], &[HEALTHY; 2], &[slow; 2]]);
            assert_eq!(whole_node, [(2, 0), (2, 1)], "{slow:?}");
        }
        assert_eq!(slow_gpus(&[&[locked; 2], &[HEALTHY; 2]]), [(0, 0), (0, 1)]);
        assert_eq!(slow_gpus(&[&[locked], &[HEALTHY]]), []);
    }

    #[test]
    fn the_stages_of_a_pipeline_and_ordinary_power_capping_are_not_slow() {
        let heavy = WindowMeans { clock_mhz: Some(1400), capped_percent: 100, ..HEALTHY };
        let light = WindowMeans { busy_percent: Some(60), tensor_mhz: Some(500), ..HEALTHY };
        let downclocked = WindowMeans { clock_mhz: Some(1100), capped_percent: 0, ..light };
        let idle = WindowMeans { busy_percent: Some(0), clock_mhz: None, ..HEALTHY };
        for stage in [heavy, light, downclocked, idle] {
            let others = [HEALTHY; 4];
            assert_eq!(slow_gpus(&[&[stage; 4], &others, &others, &others]), [], "{stage:?}");
            assert_eq!(slow_gpus(&[&[stage, HEALTHY, HEALTHY, HEALTHY]]), [], "{stage:?}");
        }
        let [light, others] =
            [light, HEALTHY].map(|means| [WindowMeans { tensor_mhz: None, ..means }; 4]);
        assert_eq!(slow_gpus(&[&light, &others, &others, &others]), []);
    }

    #[test]
    fn among_capped_gpus_a_low_clock_counts_only_with_no_more_work_or_a_lower_limit() {
        let is_slow = |tensor_mhz: Option<u16>, limit_watts| {
            let capped = WindowMeans { clock_mhz: Some(1700), capped_percent: 100, ..HEALTHY };
            let peer = WindowMeans { tensor_mhz: tensor_mhz.and(capped.tensor_mhz), ..capped };
            let own = WindowMeans { clock_mhz: Some(1400), tensor_mhz, limit_watts, ..capped };
            slow_gpus(&[&[own, peer, peer, peer]]) == [(0, 0)]
        };
        assert!(!is_slow(Some(950), Some(700)), "a heavier stage");
        assert!(!is_slow(None, Some(700)), "unknown work");
        assert!(is_slow(Some(800), Some(700)), "the same work");
        assert!(is_slow(None, Some(350)), "a lower limit");
    }

    #[test]
    fn utilisation_that_many_gpus_or_several_nodes_share_names_nobody() {
        let loads_data = WindowMeans { busy_percent: Some(55), ..HEALTHY };
        let node = [loads_data, HEALTHY, HEALTHY, HEALTHY];
        assert_eq!(slow_gpus(&[&node, &node]), []);
        assert_eq!(slow_gpus(&[&[loads_data; 4], &[HEALTHY; 4]]), []);
    }
}
