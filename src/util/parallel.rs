//! Spreads work over all cores.

use std::sync::Mutex;
use std::{panic, thread};

use super::sync::lock;

/// The results, in the order of the items. Each thread makes its own `tools`.
pub fn map<I: Send, T, R: Send>(
    items: Vec<I>,
    tools: impl Fn() -> T + Sync,
    work: impl Fn(&mut T, I) -> R + Sync,
) -> Vec<R> {
    let threads = match items.len() {
        0 | 1 => 1,
        many => thread::available_parallelism().map_or(1, usize::from).min(many),
    };
    let queue = Mutex::new(items.into_iter().enumerate());
    let take_share = || {
        let mut tools = tools();
        let own = std::iter::from_fn(|| lock(&queue).next());
        own.map(|(index, item)| (index, work(&mut tools, item))).collect::<Vec<_>>()
    };
    let mut results = thread::scope(|scope| {
        // Where a limit on processes allows fewer, those do all.
        let start = |_| thread::Builder::new().spawn_scoped(scope, take_share).ok();
        let others: Vec<_> = (1..threads).map_while(start).collect();
        let mut results = take_share();
        for other in others {
            results.extend(other.join().unwrap_or_else(|cause| panic::resume_unwind(cause)));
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
        let (items, all_busy) = (Vec::from_iter(0..20 * cores), Barrier::new(cores));
        let results = map(items.clone(), || (), |(), item| (all_busy.wait(), item).1);
        assert_eq!(results, items);
    }
}
