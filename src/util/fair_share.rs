//! Divides a limit among tenants, such as namespaces, so that one that asks for too much cannot
//! crowd out the others.

use std::collections::BTreeMap;

/// Returns the indexes of `items` in the order in which to serve them. Each item is a tenant and a
/// size.
///
/// The next item always belongs to the tenant that has been served least so far, so the order is
/// fair wherever it is cut off. Each tenant's items keep their order.
pub fn order<Tenant: Ord>(items: impl IntoIterator<Item = (Tenant, usize)>) -> Vec<usize> {
    let mut served: BTreeMap<Tenant, usize> = BTreeMap::new();
    let mut turns = Vec::new();
    for (index, (tenant, size)) in items.into_iter().enumerate() {
        let served = served.entry(tenant).or_default();
        turns.push((*served, index));
        *served += size;
    }
    turns.sort_unstable();
    turns.into_iter().map(|(_, index)| index).collect()
}

/// Reorders `items` so that their tenants take turns. This is `order` for items of equal size.
pub fn interleave<Item, Tenant: Ord>(
    items: Vec<Item>,
    tenant_of: impl Fn(&Item) -> Tenant,
) -> Vec<Item> {
    let order = order(items.iter().map(|item| (tenant_of(item), 1)));
    let mut items: Vec<Option<Item>> = items.into_iter().map(Some).collect();
    order.into_iter().filter_map(|index| items[index].take()).collect()
}

/// Returns each demand's share of `limit`, by max-min fairness: a demand below an equal share is
/// met in full, and the larger ones get equal parts of the rest.
pub fn divide(limit: usize, demands: &[usize]) -> Vec<usize> {
    let mut smallest_first: Vec<usize> = (0..demands.len()).collect();
    smallest_first.sort_by_key(|index| demands[*index]);
    let (mut shares, mut left) = (vec![0; demands.len()], limit);
    for (served, index) in smallest_first.into_iter().enumerate() {
        shares[index] = demands[index].min(left / (demands.len() - served));
        left -= shares[index];
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tenant_that_has_had_least_goes_next() {
        assert_eq!(order([("a", 5), ("a", 1), ("b", 2), ("b", 2), ("b", 2)]), [0, 2, 3, 4, 1]);
        let names = interleave(vec!["a1", "a2", "a3", "z1"], |name| name.chars().next());
        assert_eq!(names, ["a1", "z1", "a2", "a3"]);
    }

    #[test]
    fn small_demands_are_met_and_large_ones_share_the_rest() {
        assert_eq!(divide(100, &[500, 10, 0, 60]), [45, 10, 0, 45]);
        assert_eq!(divide(100, &[30, 20]), [30, 20]);
        assert_eq!(divide(2, &[9, 9, 9]).iter().sum::<usize>(), 2);
    }
}
