//! Expensive requests wait in a queue for their kind, and are answered off the thread `answers`.
//! So a flood of one kind takes at most one thread, and delays no scrape and no other kind.

use std::sync::Arc;

use axum::response::Response;
use tokio::sync::Semaphore;

use super::middleware::Refusal;
use crate::platform::health::Health;

pub struct Queue {
    /// One permit, held while an answer is made. Tokio hands it on in order of arrival.
    turn: Arc<Semaphore>,
    /// One permit for each request that may be under way.
    places: Semaphore,
    health: Arc<Health>,
}

impl Queue {
    pub fn new(max_requests: usize, health: Arc<Health>) -> Self {
        Self { turn: Arc::new(Semaphore::new(1)), places: Semaphore::new(max_requests), health }
    }

    /// Waits for a turn, awaits `input`, and runs `render` on a thread that may block. A request
    /// whose client leaves before its turn costs nothing. A full queue gives 503.
    pub async fn answer<T: Send + 'static>(
        &self,
        input: impl Future<Output = T>,
        render: impl FnOnce(T) -> Response + Send + 'static,
    ) -> Response {
        let Ok(_place) = self.places.try_acquire() else {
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
