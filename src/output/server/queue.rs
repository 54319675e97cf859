//! Queues expensive requests, and answers them on worker threads.
//!
//! Each kind of request has a separate queue. A flood of one kind therefore takes at most one
//! thread, and delays neither scrapes nor other kinds.

use std::sync::Arc;

use axum::response::Response;
use tokio::sync::Semaphore;

use super::middleware::Refusal;
use crate::platform::health::Health;

pub struct RequestQueue {
    /// One permit, held while a response is built. Tokio grants it in order of arrival.
    turn: Arc<Semaphore>,
    /// One permit for each request that may be waiting or running.
    slots: Semaphore,
    health: Arc<Health>,
}

impl RequestQueue {
    pub fn new(max_requests: usize, health: Arc<Health>) -> Self {
        Self { turn: Arc::new(Semaphore::new(1)), slots: Semaphore::new(max_requests), health }
    }

    /// Waits for a turn, awaits `input`, and runs `render` on a thread that may block. A request
    /// whose client leaves before its turn costs nothing. A full queue gives 503.
    pub async fn answer<T: Send + 'static>(
        &self,
        input: impl Future<Output = T>,
        render: impl FnOnce(T) -> Response + Send + 'static,
    ) -> Response {
        let Ok(_slot) = self.slots.try_acquire() else {
            Refusal::Busy.count(&self.health);
            return Refusal::Busy.response(false);
        };
        let turn = self.turn.clone().acquire_owned().await;
        let input = input.await;
        // The work cannot be cancelled, so it keeps the turn even if the client leaves.
        let work = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            render(input)
        });
        work.await.unwrap_or_else(|_| Refusal::Panicked.response(false))
    }
}
