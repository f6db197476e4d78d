//! `spanfeed watch`: a feed whose sink is standard output.

use std::io::{self, Write};
use std::time::Duration;

use futures::future::BoxFuture;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use spanfeed_codec::json;
use spanfeed_core::key::Readable;
use spanfeed_core::sink::{Delivery, Inbox, Input, Needs, Sink};
use spanfeed_core::{Change, Error, Op, Result, Ts};
use spanfeed_engine::{Checkpoints, Hold, Spec, Spill, State};
use tokio::io::AsyncWriteExt;
use tokio_util::sync::CancellationToken;

use crate::args::{ChangeArgs, KeyArgs, LimitArgs, PdArgs};
use crate::launch::{self, Launch, Source};
use crate::{logging, signals};

/// Nothing resumes a watch, so its hold needs to outlast only an outage of PD.
const GC_TTL: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Args {
    /// One readable line for each change, or one JSON object
    #[arg(long, short, value_enum, ignore_case = true, default_value = "text")]
    output: Output,
    #[arg(long, value_enum, ignore_case = true, default_value = "warn")]
    log_level: logging::Level,
    #[command(flatten)]
    pd: PdArgs,
    #[command(flatten)]
    keys: KeyArgs,
    #[command(flatten)]
    changes: ChangeArgs,
    #[command(flatten)]
    limits: LimitArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Output {
    Text,
    Json,
}

struct Printer {
    output: Output,
    /// Cancelled when the reader has gone.
    stop: CancellationToken,
    /// The last resolved ts printed.
    resolved: Ts,
    lines: Vec<u8>,
}

struct Unsaved;

pub async fn execute(args: Args) -> Result<()> {
    logging::start(args.log_level);
    let selection = args.keys.select()?;
    let source = Source::open(args.pd.connect().await?, selection.keyspace.as_deref()).await?;
    let (state, now) =
        (args.changes.first_state(selection.span, source.clock.now()), source.clock.now());
    let delivery = args.changes.delivery().unwrap_or(Delivery::Eager);
    let scratch = (delivery == Delivery::Ordered).then(tempfile::tempdir).transpose();
    let scratch = scratch
        .map_err(|error| Error::invalid(format!("cannot make a directory for sorting: {error}")))?;
    let spill = match &scratch {
        Some(scratch) => args.limits.spill(scratch.path())?,
        None => Spill::default(),
    };
    let spec = Spec {
        filter: selection.filter,
        delivery,
        target_ts: args.changes.target(&state, now)?,
        rate: None.into(),
        company: None,
        spill,
    };

    let (id, stop) = (format!("watch-{}", launch::new_feed_id()), signals::stop_token());
    let hold = Hold::new(source.client.pd().clone(), &id, GC_TTL);
    let printer =
        Printer { output: args.output, stop: stop.clone(), resolved: Ts::ZERO, lines: Vec::new() };
    let launch = Launch::new(&id, source, spec, state, args.limits.memory);
    let ending =
        launch::spawn(launch.feed(Box::new(printer), Box::new(Unsaved), Some(hold.clone())), stop)
            .await;
    launch::release(&hold).await;
    ending.map(launch::warn_of_overshoot)
}

impl Sink for Printer {
    fn needs(&self) -> Needs {
        Needs { whole_span: true, ..Needs::default() }
    }

    fn run(mut self: Box<Self>, mut inbox: Inbox) -> BoxFuture<'static, Result<()>> {
        Box::pin(async move {
            let mut stdout = tokio::io::stdout();
            while let Some(input) = inbox.recv().await {
                match self.print(input, &mut stdout).await {
                    Err(error) if error.kind() == io::ErrorKind::BrokenPipe => self.stop.cancel(),
                    other => other.map_err(|error| {
                        Error::invalid(format!("cannot write to standard output: {error}"))
                    })?,
                }
            }
            Ok(())
        })
    }
}

impl Printer {
    async fn print(&mut self, input: Input, stdout: &mut tokio::io::Stdout) -> io::Result<()> {
        self.lines.clear();
        match &input {
            Input::Changes(changes) => {
                changes.iter().try_for_each(|change| self.add_change(change))?
            }
            Input::Barrier(barrier)
                if self.output == Output::Json && barrier.resolved > self.resolved =>
            {
                self.resolved = barrier.resolved;
                json::write_resolved(&mut self.lines, barrier.resolved);
                self.lines.push(b'\n');
            }
            _ if is_closed() => return Err(io::ErrorKind::BrokenPipe.into()),
            _ => {}
        }
        stdout.write_all(&self.lines).await?;
        stdout.flush().await?;
        if let Input::Barrier(barrier) = input {
            barrier.confirm();
        }
        Ok(())
    }

    fn add_change(&mut self, change: &Change) -> io::Result<()> {
        let (out, time, key) = (&mut self.lines, change.ts().time(), Readable(change.key()));
        match (self.output, change.op()) {
            (Output::Json, _) => json::write_change(out, change.view()),
            (Output::Text, Op::Delete) => write!(out, "{time} delete {key}")?,
            (Output::Text, Op::Put) => {
                write!(out, "{time} put    {key} = {}", Readable(change.value()))?;
                if change.expires_at() != 0 {
                    write!(
                        out,
                        " (expires {})",
                        Ts::from_parts(change.expires_at().saturating_mul(1000), 0).time()
                    )?;
                }
            }
        }
        writeln!(out)
    }
}

/// Lets `watch | head` end even if no further change comes to be written.
fn is_closed() -> bool {
    let stdout = io::stdout();
    let mut polled = [PollFd::new(&stdout, PollFlags::empty())];
    poll(&mut polled, Some(&Timespec::default())).is_ok()
        && polled[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
}

impl Checkpoints for Unsaved {
    fn save(&mut self, _: &State) -> BoxFuture<'_, Result<()>> {
        Box::pin(async { Ok(()) })
    }
}
