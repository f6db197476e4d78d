//! `cli changefeed resume`.

use spanfeed_api::model::ResumeRequest;
use spanfeed_core::Ts;
use spanfeed_feed::When;
use spanfeed_node::admin::Result;

use super::define::confirm_lag;
use super::dialog::{confirm, refusal};
use super::feed_id::Id;
use crate::cli::args::SkipDdlArgs;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub feed: Id,
    #[command(flatten)]
    skip_ddl: SkipDdlArgs,
    /// Go on although the target has been replaced, since the new one holds all that was delivered
    #[arg(long)]
    target_has_data: bool,
    /// Make a feed of tables go on from this ts or time, or from `now`. A later one leaves out the changes between
    #[arg(long, value_name = "WHEN")]
    overwrite_checkpoint_ts: Option<When>,
    /// Ask no questions
    #[arg(long)]
    no_confirm: bool,
}

impl Args {
    /// `checkpoint` is the feed's, if that is known.
    pub fn confirmed_request(self, checkpoint: Option<Ts>, now: Ts) -> Result<ResumeRequest> {
        let mut request = ResumeRequest {
            overwrite_checkpoint_ts: 0,
            skip_ddl: self.skip_ddl.ts,
            target_has_data: self.target_has_data,
        };
        if let Some(when) = self.overwrite_checkpoint_ts {
            let ts = when
                .resolve(now)
                .ok_or_else(|| refusal("--overwrite-checkpoint-ts cannot be 0"))?;
            let question = format!(
                "The feed will go on from ts {}. Changes before that and after its checkpoint are \
                 lost, and those before its checkpoint come again. Go on",
                ts.described()
            );
            if !self.no_confirm && !confirm(question)? {
                return Err(refusal("abort changefeed resume"));
            }
            request.overwrite_checkpoint_ts = ts.0;
        } else if let Some(checkpoint) = checkpoint
            && !self.no_confirm
        {
            confirm_lag(checkpoint, now)?;
        }
        Ok(request)
    }
}
