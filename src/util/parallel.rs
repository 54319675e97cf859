//! Spreads a batch of work over all cores, for `goodput report`.

use std::sync::Mutex;
use std::{panic, thread};

use super::sync::lock;

/// Applies `work` to the items in parallel, and returns the results in the order of the items.
///
/// Each thread calls `new_scratch` once, and passes the value to all of its calls of `work`. A
/// panic in `work` is passed on to the caller.
pub fn map<I: Send, T, R: Send>(
    items: Vec<I>,
    new_scratch: impl Fn() -> T + Sync,
    work: impl Fn(&mut T, I) -> R + Sync,
) -> Vec<R> {
    let thread_count = match items.len() {
        0 | 1 => 1,
        count => thread::available_parallelism().map_or(1, usize::from).min(count),
    };
    let queue = Mutex::new(items.into_iter().enumerate());
    let drain_queue = || {
        let mut scratch = new_scratch();
        let taken = std::iter::from_fn(|| lock(&queue).next());
        taken.map(|(index, item)| (index, work(&mut scratch, item))).collect::<Vec<_>>()
    };
    let mut results = thread::scope(|scope| {
        // If a limit on processes refuses a thread, the threads that did start do all the work.
        let start = |_| thread::Builder::new().spawn_scoped(scope, drain_queue).ok();
        let spawned: Vec<_> = (1..thread_count).map_while(start).collect();
        let mut results = drain_queue();
        for handle in spawned {
            results.extend(handle.join().unwrap_or_else(|cause| panic::resume_unwind(cause)));
        }
        results
    });
    results.sort_unstable_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn every_core_works_at_once_and_the_order_is_kept() {
        let cores = thread::available_parallelism().unwrap().get();
        let items = Vec::from_iter(0..20 * cores);
        let all_busy = Barrier::new(cores);
        let results = map(
            items.clone(),
            || (),
            |(), item| {
                all_busy.wait();
                item
            },
        );
        assert_eq!(results, items);
    }
}
