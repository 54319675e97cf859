//! Cuts an export into requests, and decides from each reply what becomes of its items.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use prost::Message;
use tracing::info;

use super::Signal;
use super::encode::Items;
use super::error_reporter::ErrorReporter;
use super::reply::Fault;
use super::schedule::Next;
use super::settings::Settings;
use super::transport::Transport;
use crate::platform::health::ExportCounts;

/// The bytes of items in a request, before compression. The whole then stays below the 1 MiB
/// that nginx takes by default, and far below gRPC's 4 MiB.
const REQUEST_SIZE: usize = 1_000_000;
/// After this many exports in a row end in an unexplained error, the content is under suspicion.
const STRIKES: u32 = 3;
/// How many suspects may be dropped for each request that is taken. It bounds the loss if the
/// server breaks down during the search.
const DROPS_PER_PROOF: u32 = 64;

pub struct Sender {
    transport: Transport,
    troubles: ErrorReporter,
    /// Lowered when the server wants smaller requests.
    size: usize,
    strikes: u32,
}

/// The items that one request covers.
struct Batch<T> {
    items: Vec<(usize, T)>,
    end: usize,
    size: usize,
}

impl Sender {
    pub fn from_env(signal: Signal, counts: &Arc<ExportCounts>) -> Result<Option<Self>> {
        let Some(settings) = Settings::from_env(signal)? else { return Ok(None) };
        let transport = Transport::new(&settings)?;
        let (protocol, endpoint) = (settings.protocol_name(), settings.shown_endpoint());
        info!(signal = signal.name(), protocol, endpoint, "exporting");
        let troubles = ErrorReporter::new(&settings, counts.clone());
        Ok(Some(Self { transport, troubles, size: REQUEST_SIZE, strikes: 0 }))
    }

    /// Tells `settle` of the items that were taken or refused for good, in order and with no gap.
    /// The rest are left to a later export.
    pub async fn send(&mut self, items: &impl Items, settle: impl FnMut(Range<usize>)) -> Next {
        if items.count() == 0 {
            return Next::Regular;
        }
        let outcome = self.send_in_order(items, settle).await;
        self.troubles.end_export(outcome.is_ok());
        match outcome {
            Err(Fault::Passing(delay)) => Next::Retry(delay),
            _ => Next::Regular,
        }
    }

    async fn send_in_order(
        &mut self,
        items: &impl Items,
        mut settle: impl FnMut(Range<usize>),
    ) -> Result<(), Fault> {
        let (mut from, mut size) = (0, self.size);
        let mut search = Search { most_items: usize::MAX, ..Search::default() };
        while from < items.count() {
            let batch = Batch::take(items, from, size, &search);
            let (count, end, batch_size) = (batch.items.len(), batch.end, batch.size);
            let had_proof = search.drops_left > 0;
            let reply = match count {
                0 => Ok(Default::default()),
                _ => self.transport.send(items.request(batch.items)).await,
            };
            match reply {
                Ok(_) if count == 0 => {}
                Ok(partial) => {
                    self.troubles.taken(&partial, count);
                    // Kept only once it has helped, or a server that takes nothing would ruin it.
                    self.size = size;
                    search.most_items = search.most_items.saturating_mul(2);
                    search.drops_left = DROPS_PER_PROOF;
                }
                Err(failure) => match failure.fault {
                    Fault::Size if count > 1 => {
                        size = batch_size / 2;
                        continue;
                    }
                    Fault::Size | Fault::Content => self.troubles.refused(&failure, count),
                    Fault::Unexplained
                        if self.is_content_at_fault(items, from, &mut search).await? =>
                    {
                        // The server may have recovered just before the witness went.
                        if count > 1 || !had_proof {
                            search.most_items = count.div_ceil(2);
                            continue;
                        }
                        (search.drops_left, search.has_dropped) = (search.drops_left - 1, true);
                        self.troubles.refused(&failure, count);
                    }
                    fault => {
                        self.troubles.postponed(&failure);
                        self.strikes =
                            self.strikes.saturating_add((fault == Fault::Unexplained).into());
                        return Err(fault);
                    }
                },
            }
            settle(from..end);
            from = end;
        }
        // Metrics are all stated again, so a culprit will be back in the next export.
        if !search.has_dropped {
            self.strikes = 0;
        }
        Ok(())
    }

    /// A server that fails on everything must cost no span, and one that fails on a few must not
    /// hold up the rest. So items are blamed only while the server is seen to take others.
    async fn is_content_at_fault(
        &mut self,
        items: &impl Items,
        from: usize,
        search: &mut Search,
    ) -> Result<bool, Fault> {
        if self.strikes < STRIKES {
            return Ok(false);
        }
        if search.drops_left == 0
            && let Some(index) = search.choose_witness(from + 1..items.count())
        {
            match self.transport.send(items.request(vec![(index, items.encode(index))])).await {
                Ok(partial) => {
                    self.troubles.taken(&partial, 1);
                    search.witnesses.insert(index);
                    search.drops_left = DROPS_PER_PROOF;
                }
                Err(failure) if matches!(failure.fault, Fault::Passing(_)) => {
                    self.troubles.postponed(&failure);
                    return Err(failure.fault);
                }
                Err(_) => {}
            }
        }
        Ok(search.drops_left > 0)
    }
}

/// One export's search, by halves, for the items on which the server fails.
#[derive(Default)]
struct Search {
    most_items: usize,
    /// The items that were taken out of turn, as proof that the server works.
    witnesses: BTreeSet<usize>,
    drops_left: u32,
    has_dropped: bool,
}

impl Search {
    /// The last is the least like the first, but it may be a culprit too.
    fn choose_witness(&self, among: Range<usize>) -> Option<usize> {
        let unsent: Vec<usize> = among.filter(|index| !self.witnesses.contains(index)).collect();
        if fastrand::bool() { unsent.last().copied() } else { fastrand::choice(unsent) }
    }
}

impl<T: Message> Batch<T> {
    /// An item that is larger than `size` goes alone.
    fn take(items: &impl Items<Item = T>, from: usize, size: usize, search: &Search) -> Self {
        let mut batch = Self { items: Vec::new(), end: from, size: 0 };
        for index in from..items.end_of_group(from) {
            if !search.witnesses.contains(&index) {
                let item = items.encode(index);
                let length = item.encoded_len();
                let with_it = batch.size + 1 + prost::length_delimiter_len(length) + length;
                if !batch.items.is_empty()
                    && (with_it > size || batch.items.len() >= search.most_items)
                {
                    break;
                }
                batch.items.push((index, item));
                batch.size = with_it;
            }
            batch.end = index + 1;
        }
        batch
    }
}
