//! The parts that all random schedules share.

use fastrand::Rng;

use crate::platform::logfile::tail::FollowEvent;
use crate::platform::logfile::tail::tests::Rig;

pub const ACTIONS_PER_SCHEDULE: usize = 50;

/// One thing that can happen to a world `W`: its name, its relative weight, and its effect.
pub type Action<W> = (&'static str, usize, fn(&mut W));

/// Returns how many schedules to run. `GOODPUT_TEST_SEEDS` overrides `default`.
pub fn seed_count(default: u64) -> u64 {
    std::env::var("GOODPUT_TEST_SEEDS").map_or(default, |text| text.parse().unwrap())
}

/// Returns a rig whose read buffer is much shorter than a line, about as long, or much longer.
pub fn random_rig(rng: &mut Rng) -> Rig {
    let mut rig = Rig::new();
    rig.chunk = [5, 64, 4096][rng.usize(..3)];
    rig
}

/// Picks an action at random, in proportion to the weights.
pub fn choose<W>(actions: &[Action<W>], rng: &mut Rng) -> Action<W> {
    let weighted = actions.iter().flat_map(|action| std::iter::repeat_n(*action, action.1));
    rng.choice(weighted.collect::<Vec<_>>()).unwrap()
}

/// Lets the follower take a random number of steps, so that the next action may find it anywhere.
pub fn read_some(rig: &mut Rig, rng: &mut Rng) {
    for _ in 0..[0, 1, 3, 200][rng.usize(..4)] {
        match rig.step() {
            FollowEvent::Idle => return,
            FollowEvent::Waiting => rig.waited += rng.f64(),
            _ => {}
        }
    }
}
