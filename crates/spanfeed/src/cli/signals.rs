//! Stopping on a signal.

use futures::future::select_all;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::cli::terminal;

/// Cancelled by the first SIGHUP, SIGINT, SIGQUIT or SIGTERM. A second one ends the process at
/// once, which is as safe as any crash.
pub fn stop_token() -> CancellationToken {
    let kinds = [
        SignalKind::hangup(),
        SignalKind::interrupt(),
        SignalKind::quit(),
        SignalKind::terminate(),
    ];
    let mut signals = kinds.map(|kind| signal(kind).expect("these signals can be handled"));
    let stop = CancellationToken::new();
    let token = stop.clone();
    tokio::spawn(async move {
        select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
        stop.cancel();
        select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
        terminal::note("stopping at once");
        std::process::exit(1);
    });
    token
}
