//! Our series again, under the names and labels that TiCDC's dashboard and alerts read.

use super::aliases::Conversion::{AsGauge, Count, Same};
use super::aliases::Label::{Cause, Name, Namespace, Type, TypeOfKind};
use super::aliases::{Alias, Label, REGION_ERRORS};

#[rustfmt::skip]
pub(super) const ALIASES: &[Alias] = &[
    ("ticdc_owner_ownership_counter", "owner_seconds_total", Same, &[]),
    ("ticdc_server_go_max_procs", "threads", Same, &[]),
    ("ticdc_etcd_request_count", "etcd_requests_total", Same, &[TypeOfKind]),
    (REGION_ERRORS[1], "region_errors_total", Same, &[Cause]),

    // The dashboard lists the feeds and the namespaces that have this one.
    ("ticdc_processor_processor_tick_duration_count", "memory_sample_bytes", Count, FEED),
    ("ticdc_processor_num_of_tables", "tables", Same, FEED),
    ("ticdc_processor_exit_with_error_count", "span_failures_total", Same, FEED),

    ("ticdc_puller_txn_collect_event_count", "changes_received_total", Same, ROWS),
    ("ticdc_sorter_output_event_count", "changes_released_total", Same, ROWS),
    ("ticdc_mounter_total_rows_count", "changes_released_total", AsGauge, FEED),
    ("ticdc_sink_table_sink_total_rows_count", "changes_released_total", Same, FEED),
    ("ticdc_sink_batch_row_count", "sink_batch_changes", Same, FEED),
    ("ticdc_sink_txn_worker_flush_duration", "sink_batch_seconds", Same, FEED),
    ("ticdc_sink_ddl_exec_count", "ddl_total", Same, FEED),
    ("ticdc_sink_execution_error", "sink_errors_total", Same, FEED),
    ("ticdc_sinkmanager_memory_quota", "memory_bytes", Same, MEMORY),
];

const FEED: &[Label] = &[Namespace, Name];
const ROWS: &[Label] = &[Namespace, Name, Type("kv")];
const MEMORY: &[Label] = &[Namespace, Name, Type("used"), Label::Fixed("component", "sink")];
