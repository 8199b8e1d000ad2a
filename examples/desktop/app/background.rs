//! Just enough of an executor: futures that the interface polls, and blocking work on threads.

use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use anywarp::CancelToken;
use parking_lot::RwLock;

use crate::Result;

/// Each thread reads it while it works.
static WORKING: RwLock<()> = RwLock::new(());

/// Dropping the future cancels the calls that `work` makes to anywarp.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    struct CancelOnDrop(CancelToken);

    impl Drop for CancelOnDrop {
        fn drop(&mut self) {
            self.0.cancel();
        }
    }

    let ((sender, result), token) = (futures_channel::oneshot::channel(), CancelToken::new());
    let _until_it_ends = CancelOnDrop(token.clone());
    std::thread::Builder::new().spawn(move || {
        let _working = WORKING.read();
        drop(sender.send(token.watch(work)));
    })?;
    result.await?
}

/// A thread that is still in a graphics driver when the process exits can crash it.
pub fn finish() {
    drop(WORKING.write());
}

/// A future that advances once a frame. Dropping it cancels it.
pub struct Task<T>(Option<Pin<Box<dyn Future<Output = T>>>>);

struct Repaint(egui::Context);

impl Wake for Repaint {
    fn wake(self: Arc<Self>) {
        self.0.request_repaint();
    }
}

impl<T> Task<T> {
    pub const NONE: Self = Self(None);

    pub fn new(future: impl Future<Output = T> + 'static) -> Self {
        Self(Some(Box::pin(future)))
    }

    pub fn is_running(&self) -> bool {
        self.0.is_some()
    }

    /// Gives the result, once.
    pub fn advance(&mut self, interface: &egui::Context) -> Option<T> {
        let waker = Waker::from(Arc::new(Repaint(interface.clone())));
        let Poll::Ready(result) = self.0.as_mut()?.as_mut().poll(&mut Context::from_waker(&waker)) else {
            return None;
        };
        self.0 = None;
        Some(result)
    }
}
