//! Deletes the files of days that lie far enough behind the checkpoint.

use std::convert::Infallible;
use std::time::Duration;

use chrono::{DateTime, FixedOffset};
use croner::Cron;
use croner::parser::CronParser;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use spanfeed_core::{Error, Result, Ts};
use spanfeed_schema::Zone;
use spanfeed_sink::Context;
use spanfeed_storage::Storage;

use crate::names::{INDEX, META};
use crate::settings::{DateSeparator, Layout, Settings};
use crate::tree::{self, ListedData};
use crate::{records, writer};

pub(crate) const DAY: Duration = Duration::from_secs(86_400);
const DAYS_MAX: i64 = 36_500;
const SCHEDULE: &str = "0 0 2 * * *";
const RECORD: &str = "_spanfeed/expired";

pub(crate) struct Expiry {
    age: Duration,
    schedule: Cron,
}

/// Tells `consume` what it can no longer read. This is a stored format.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
struct Expired {
    last_day: String,
}

impl Expiry {
    /// `None` if files are kept for ever.
    pub fn read(days: i64, schedule: &str, separator: DateSeparator) -> Result<Option<Self>> {
        if days <= 0 {
            return Ok(None);
        }
        if separator != DateSeparator::Day {
            return Err(Error::invalid("file-expiration-days needs date-separator = \"day\""));
        }
        let schedule = match schedule.trim() {
            "" => SCHEDULE.to_owned(),
            // TiCDC's seconds come first, and it is the day of the week that may be left out.
            text if text.split_whitespace().count() == 5 => format!("{text} *"),
            text => text.to_owned(),
        };
        let parser = CronParser::builder().sloppy_ranges(true).build();
        let schedule = parser.parse(&schedule).map_err(|_| {
            Error::invalid(format!(
                "file-cleanup-cron-spec must give the second, minute, hour, day, month and day of \
                 the week, as in \"{SCHEDULE}\""
            ))
        })?;
        Ok(Some(Self { age: DAY * days.min(DAYS_MAX) as u32, schedule }))
    }

    /// The newest day of which files have been deleted.
    pub async fn last_expired_day(root: &Storage) -> Result<Option<String>> {
        Ok(records::read(root, RECORD).await?.map(|expired: Expired| expired.last_day))
    }

    /// A failure does not stop the feed, since nothing is lost by it.
    pub async fn run(&self, root: &Storage, settings: &Settings, context: &Context) -> Infallible {
        let expired =
            context.metrics.counter("files_expired_total", "Files deleted for their age.");
        while let Some(wait) = self.until_next(writer::now(context), &settings.zone) {
            tokio::time::sleep(wait).await;
            match self.delete_expired(root, settings).await {
                Ok(count) => expired.inc_by(count),
                Err(error) => tracing::warn!("expired files are kept until the next try: {error}"),
            }
        }
        std::future::pending().await
    }

    /// Returns how many files of rows it has deleted.
    pub async fn delete_expired(&self, root: &Storage, settings: &Settings) -> Result<u64> {
        let Some(checkpoint) = records::read_checkpoint(root).await? else { return Ok(0) };
        let first_kept_day = settings.zone.date_at(checkpoint.minus(self.age));
        let mut last_day = Self::last_expired_day(root).await?.unwrap_or_default();
        let mut count = 0;
        for table in tree::list_tables(root).await? {
            let mut versions = Vec::from_iter(table.schema_names.iter().map(|name| name.version));
            versions.dedup();
            for version in versions {
                for data in tree::list_data(&table.folder, version, &settings.layout).await? {
                    if data.date >= first_kept_day {
                        continue;
                    }
                    if data.date > last_day {
                        last_day.clone_from(&data.date);
                        let record = records::encode(&Expired { last_day: last_day.clone() });
                        root.put(RECORD, vec![record]).await?;
                    }
                    count += delete_day(&data, &settings.layout, settings.workers).await?;
                }
            }
        }
        Ok(count)
    }

    fn until_next(&self, now: Ts, zone: &Zone) -> Option<Duration> {
        let offset: FixedOffset = zone.offset_at(now).parse().ok()?;
        let now =
            DateTime::from_timestamp_millis(now.unix_ms().cast_signed())?.with_timezone(&offset);
        (self.schedule.find_next_occurrence(&now, false).ok()? - now).to_std().ok()
    }
}

async fn delete_day(data: &ListedData, layout: &Layout, workers: usize) -> Result<u64> {
    let storage = &data.storage;
    let mut names = storage.list().await?.objects;
    names.retain(|name| layout.file_number(staged_name(name).unwrap_or(name)).is_some());
    let count = names.len() as u64;
    let deletes = stream::iter(names).map(|name| async move { storage.delete(&name).await });
    deletes.buffer_unordered(workers).try_collect::<()>().await?;
    storage.delete(INDEX).await?;
    storage.folder(META).remove_if_empty().await;
    storage.remove_if_empty().await;
    Ok(count)
}

/// The name that a local file was to get, if its write was interrupted.
fn staged_name(name: &str) -> Option<&str> {
    Some(name.strip_prefix('.')?.rsplit_once('#')?.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_schedule_is_ticdcs_and_goes_by_the_feeds_zone() {
        // A Thursday.
        let midnight_utc = Ts::from_parts(20_454 * 86_400_000, 0);
        for (schedule, zone, minutes) in [
            ("", "UTC", 2 * 60),
            ("", "+08:00", 18 * 60),
            ("0 30 1 * *", "UTC", 90),
            ("0 0/20 * * * ?", "UTC", 20),
            ("0 0 0 * * 0", "UTC", 3 * 24 * 60),
        ] {
            let expiry = Expiry::read(1, schedule, DateSeparator::Day).unwrap().unwrap();
            let wait = expiry.until_next(midnight_utc, &Zone::named(zone).unwrap());
            assert_eq!(wait, Some(Duration::from_secs(60 * minutes)), "{schedule}");
        }
    }
}
