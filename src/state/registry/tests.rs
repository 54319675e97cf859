//! Tests of how sources leave the registry.

use super::*;
use crate::ledger::tests::script::{BUILT_IN, T0};
use crate::util::time::SECS_PER_DAY;

fn add_source(registry: &Registry, name: &str) -> SourceHandle {
    let (key, meta) = (JobKey::new(name), SourceMeta::default());
    registry.add_source(key, Origin::default(), meta, BUILT_IN.clone(), T0).unwrap()
}

#[test]
fn a_removed_or_expired_source_is_flagged_and_a_moved_one_is_not() {
    let registry = Registry::default();
    let [moved, removed, expired] = ["a", "b", "c"].map(|name| add_source(&registry, name));
    registry.move_source(&moved, &JobKey::new("d"));
    registry.remove_source(&removed);
    lock(&expired).set_gone(true, T0);
    assert!(!lock(&expired).is_removed());

    registry.forget_expired(T0 + SECS_PER_DAY);
    let flags = [moved, removed, expired].map(|source| lock(&source).is_removed());
    assert_eq!(flags, [false, true, true]);
    assert_eq!(Vec::from_iter(registry.workloads().keys()), [&JobKey::new("d")]);
}
