//! Our series again, under the names and labels that TiKV-CDC's dashboard and alerts read.

use super::aliases::Conversion::{AsGauge, Count, Same, Sum};
use super::aliases::Label::{
    Capture, Cause, Changefeed, Fixed, Pd, SinkType, Store, Type, TypeOfKind,
};
use super::aliases::{Alias, Label, REGION_ERRORS};

#[rustfmt::skip]
pub(super) const ALIASES: &[Alias] = &[
    ("tikv_cdc_owner_ownership_counter", "owner_seconds_total", Same, &[]),
    ("tikv_cdc_server_go_max_procs", "threads", Same, &[]),
    ("tikv_cdc_server_etcd_health_check_duration", "lease_renewal_seconds", Same, &[Capture, Pd]),
    ("tikv_cdc_etcd_request_count", "etcd_requests_total", Same, &[Capture, TypeOfKind]),
    ("tikv_cdc_etcd_worker_etcd_txn_size_bytes", "etcd_write_bytes", Same, &[Capture]),
    ("tikv_cdc_etcd_worker_etcd_txn_exec_duration", "etcd_write_seconds", Same, &[Capture]),
    ("tikv_cdc_etcd_worker_tick_reactor_duration", "schedule_seconds", Same, &[Capture]),

    ("grpc_client_started_total", "streams_opened_total", Same, EVENT_FEED),
    ("grpc_client_handled_total", "streams_closed_total", Same, EVENT_FEED),
    ("tikv_cdc_kvclient_event_feed_count", "spans", Same, &[]),
    (REGION_ERRORS[0], "region_errors_total", Same, &[Cause]),
    ("tikv_cdc_kvclient_event_size_bytes", "message_bytes", Same, &[Capture, Type("received")]),
    ("tikv_cdc_kvclient_grpc_stream_count", "store_streams", Same, &[Store]),
    ("tikv_cdc_kvclient_region_token", "store_regions_scanning", Same, &[Capture, Changefeed, Store]),
    ("tikv_cdc_kvclient_cached_region", "store_regions_waiting", Same, &[Capture, Changefeed, Store]),
    ("tikv_cdc_kvclient_batch_resolved_event_size", "resolved_regions", Same, FEED),
    ("tikv_cdc_kvclient_pull_event_count", "rows_total", Same, &typed("COMMITTED")),
    ("tikv_cdc_kvclient_pull_event_count", "scans_total", Same, &typed("INITIALIZED")),
    ("tikv_cdc_kvclient_filter_out_event_count", "rows_dropped_total", Same, &typed("committed")),
    ("tikv_cdc_kvclient_send_event_count", "changes_received_total", Same, &typed("committed")),
    ("tikv_cdc_kvclient_send_event_count", "resolved_regions", Sum, &typed("native-resolved")),
    ("tikv_cdc_puller_input_event_count", "changes_received_total", Same, &typed("kv")),
    ("tikv_cdc_puller_input_event_count", "resolved_regions", Sum, &typed("resolved")),
    ("tikv_cdc_puller_output_event_count", "changes_received_total", Same, &typed("kv")),
    ("tikv_cdc_puller_output_event_count", "memory_sample_bytes", Count, &typed("resolved")),

    ("tikv_cdc_sorter_consume_count", "sorter_changes_total", Same, &typed("kv")),
    ("tikv_cdc_sorter_consume_count", "sorter_marks_total", Same, &typed("resolved")),
    ("tikv_cdc_sorter_event_count", "sorter_merge_changes", Sum, &typed("kv")),
    ("tikv_cdc_sorter_event_count", "sorter_marks_released_total", Same, &typed("resolved")),
    ("tikv_cdc_sorter_flush_count_histogram", "sorter_spill_changes", Same, FEED),
    ("tikv_cdc_sorter_merge_count_histogram", "sorter_merge_changes", Same, FEED),
    ("tikv_cdc_sorter_in_memory_data_size_gauge", "sorter_bytes", Same, &[Capture, Fixed("id", "0")]),
    ("tikv_cdc_sorter_on_disk_data_size_gauge", "spill_bytes", Same, &[Capture, Fixed("id", "0")]),

    ("tikv_cdc_processor_exit_with_error_count", "span_failures_total", Same, FEED),
    ("tikv_cdc_processor_num_of_keyspans", "spans", Same, FEED),
    ("tikv_cdc_processor_changefeed_memory_consumption", "memory_sample_bytes", Same, FEED),
    ("tikv_cdc_processor_flow_controller_duration", "source_wait_seconds", Same, &typed("consume")),
    ("tikv_cdc_processor_flow_controller_duration", "sorter_wait_seconds", Same, &typed("consume")),

    ("tikv_cdc_sink_keyspan_sink_total_event_count", "changes_released_total", Same, FEED),
    ("tikv_cdc_sink_buffer_sink_total_rows_count", "changes_released_total", Same, FEED),
    ("tikv_cdc_sink_total_rows_count", "changes_released_total", AsGauge, FEED),
    ("tikv_cdc_sink_total_flushed_rows_count", "changes_sent_total", AsGauge, FEED),
    ("tikv_cdc_sink_flush_event_duration_seconds", "flush_seconds", Same, &typed("Flush")),
    ("tikv_cdc_sink_txn_exec_duration", "sink_batch_seconds", Same, &[Capture, Changefeed, SinkType]),
    ("tikv_cdc_sink_txn_batch_size", "sink_batch_changes", Same, &[Capture, Changefeed, SinkType]),
    ("tikv_cdc_sink_execution_error", "sink_errors_total", Same, &[Capture, Changefeed, SinkType]),
];

const FEED: &[Label] = &[Capture, Changefeed];
const EVENT_FEED: &[Label] = &[
    Fixed("grpc_method", "EventFeed"),
    Fixed("grpc_service", "cdcpb.ChangeData"),
    Fixed("grpc_type", "bidi_stream"),
];

const fn typed(name: &'static str) -> [Label; 3] {
    [Capture, Changefeed, Type(name)]
}
