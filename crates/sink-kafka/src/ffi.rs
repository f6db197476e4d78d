//! The few calls that the `rdkafka` crate has no safe form of.
//!
//! Every pointer here comes from a live reference, and none outlives it.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr;
use std::time::Duration;

use rdkafka::client::{Client, OAuthToken};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as NO_ERROR;
use rdkafka::{ClientContext, TopicPartitionList, bindings};
use rustix::io::{FdFlags, dup2, fcntl_setfd};
use spanfeed_core::{Error, Result};

use crate::listener::Listening;
use crate::relay::Relay;

/// `None` from brokers that give topics no id.
pub type TopicId = Result<Option<String>, RDKafkaErrorCode>;

/// Clients close on their own threads, which may still run while the process exits. Started this
/// way, OpenSSL does not free its tables under them.
pub fn keep_openssl_past_exit() {
    openssl_sys::init();
}

/// Gives a token to a client whose events nobody can poll, as an admin client's.
pub fn set_token<C: ClientContext>(client: &Client<C>, token: OAuthToken) -> Result<()> {
    let refused =
        || Error::invalid("the OAuth token has expired already, or is not a bearer token");
    let text = CString::new(token.token).map_err(|_| refused())?;
    let principal = CString::new(token.principal_name).map_err(|_| refused())?;
    let mut reason = [0; 256];
    // SAFETY: librdkafka copies both strings, and writes no more than `reason` holds.
    let code = unsafe {
        bindings::rd_kafka_oauthbearer_set_token(
            client.native_ptr(),
            text.as_ptr(),
            token.lifetime_ms,
            principal.as_ptr(),
            ptr::null_mut(),
            0,
            reason.as_mut_ptr(),
            reason.len(),
        )
    };
    if code == NO_ERROR { Ok(()) } else { Err(refused()) }
}

/// Gives a client that was made without brokers its brokers. Its listener then decides on each
/// connection.
pub fn connect_through_listener<C: Listening>(client: &Client<C>, brokers: &str) -> Result<()> {
    let brokers = CString::new(brokers).map_err(|_| Error::invalid("a broker has a zero byte"))?;
    // SAFETY: the crate hides a client's settings until it exists, so the client's own copy is
    // changed. librdkafka reads this one only to connect, and it knows of no broker yet.
    unsafe {
        let settings = bindings::rd_kafka_conf(client.native_ptr()).cast_mut();
        bindings::rd_kafka_conf_set_connect_cb(settings, Some(connect::<C>));
        bindings::rd_kafka_brokers_add(client.native_ptr(), brokers.as_ptr());
    }
    Ok(())
}

/// Connects a socket of librdkafka's. Returns 0, or the error's number.
unsafe extern "C" fn connect<C: Listening>(
    socket: c_int,
    address: *const libc::sockaddr,
    address_length: c_int,
    broker: *const c_char,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the crate passes the client's context, which outlives the client's threads.
    let listener = unsafe { &*context.cast::<C>() }.listener();
    // SAFETY: the name ends in a zero byte.
    let broker = unsafe { CStr::from_ptr(broker) }.to_string_lossy();
    if !listener.admits(&broker) {
        return libc::EACCES;
    }
    // The thread that connects to a broker also logs in to it.
    if listener.kerberos.as_ref().is_some_and(|login| !login.use_on_this_thread()) {
        return libc::EACCES;
    }
    let outcome = if let Some(relay) = &listener.relay {
        // SAFETY: the socket is open, and librdkafka closes it.
        let mut socket = ManuallyDrop::new(unsafe { OwnedFd::from_raw_fd(socket) });
        replace_with_relayed(&mut socket, relay, broker.into())
    } else {
        // SAFETY: these are the arguments with which librdkafka would have made the call.
        match unsafe { libc::connect(socket, address, address_length as libc::socklen_t) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    };
    match outcome.map_err(|error| error.raw_os_error()) {
        Ok(()) | Err(Some(libc::EINPROGRESS)) => 0,
        Err(code) => code.unwrap_or(libc::EIO),
    }
}

fn replace_with_relayed(socket: &mut OwnedFd, relay: &Relay, broker: String) -> io::Result<()> {
    dup2(relay.connect(broker)?, socket)?;
    Ok(fcntl_setfd(&*socket, FdFlags::CLOEXEC)?)
}

/// Commits a consumer's offsets without waiting. The answer comes to its context's `commit_callback`,
/// which the crate's own asynchronous commit never calls.
pub fn commit_later<C: ClientContext>(
    client: &Client<C>,
    offsets: &TopicPartitionList,
) -> KafkaResult<()> {
    // SAFETY: librdkafka copies the list, and keeps the queue for as long as it needs it.
    let code = unsafe {
        let queue = bindings::rd_kafka_queue_get_consumer(client.native_ptr());
        if queue.is_null() {
            return Err(KafkaError::ConsumerCommit(RDKafkaErrorCode::UnknownGroup));
        }
        let no_callback = None;
        let code = bindings::rd_kafka_commit_queue(
            client.native_ptr(),
            offsets.ptr(),
            queue,
            no_callback,
            ptr::null_mut(),
        );
        bindings::rd_kafka_queue_destroy(queue);
        code
    };
    if code == NO_ERROR { Ok(()) } else { Err(KafkaError::ConsumerCommit(code.into())) }
}

/// The id of each topic, in the order of `names`, which must all differ. It blocks.
pub fn topic_ids<C: ClientContext>(
    client: &Client<C>,
    names: &[String],
    timeout: Duration,
) -> KafkaResult<Vec<TopicId>> {
    let names = names.iter().map(|name| CString::new(&**name)).collect::<Result<Vec<_>, _>>()?;
    let mut pointers = Vec::from_iter(names.iter().map(|name| name.as_ptr()));
    let timeout_ms = timeout.as_millis() as c_int;
    let client = client.native_ptr();
    // SAFETY: librdkafka copies the names and the options. Each object that is made here is
    // destroyed once, after its last use. A queue may be destroyed before its answer comes.
    unsafe {
        let topics =
            bindings::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), names.len());
        let operation = bindings::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS;
        let options = bindings::rd_kafka_AdminOptions_new(client, operation);
        bindings::rd_kafka_AdminOptions_set_request_timeout(
            options,
            timeout_ms,
            ptr::null_mut(),
            0,
        );
        let queue = bindings::rd_kafka_queue_new(client);
        bindings::rd_kafka_DescribeTopics(client, topics, options, queue);
        let event = bindings::rd_kafka_queue_poll(queue, timeout_ms);
        let mut ids = Err(KafkaError::AdminOp(RDKafkaErrorCode::OperationTimedOut));
        if !event.is_null() {
            ids = described_ids(event);
            bindings::rd_kafka_event_destroy(event);
        }
        bindings::rd_kafka_queue_destroy(queue);
        bindings::rd_kafka_AdminOptions_destroy(options);
        bindings::rd_kafka_TopicCollection_destroy(topics);
        ids
    }
}

/// # Safety
/// `event` must be a live answer to `rd_kafka_DescribeTopics`.
unsafe fn described_ids(event: *mut bindings::rd_kafka_event_t) -> KafkaResult<Vec<TopicId>> {
    // SAFETY: all that is read belongs to the event, and the array has `count` entries.
    unsafe {
        let code = bindings::rd_kafka_event_error(event);
        if code != NO_ERROR {
            return Err(KafkaError::AdminOp(code.into()));
        }
        let result = bindings::rd_kafka_event_DescribeTopics_result(event);
        let mut count = 0;
        let topics = bindings::rd_kafka_DescribeTopics_result_topics(result, &mut count);
        let id_of = |index| {
            let topic = *topics.add(index);
            // A broker's answer may leave a topic out.
            if topic.is_null() {
                return Err(RDKafkaErrorCode::BadMessage);
            }
            let error = bindings::rd_kafka_TopicDescription_error(topic);
            if !error.is_null() {
                return Err(bindings::rd_kafka_error_code(error).into());
            }
            let id = bindings::rd_kafka_TopicDescription_topic_id(topic);
            let high = bindings::rd_kafka_Uuid_most_significant_bits(id);
            let low = bindings::rd_kafka_Uuid_least_significant_bits(id);
            Ok((high != 0 || low != 0).then(|| format!("{high:016x}{low:016x}")))
        };
        Ok((0..count).map(id_of).collect())
    }
}

/// The headers that have a value and a UTF-8 name. The crate's own reader panics on other names.
pub fn headers<'a>(message: &'a BorrowedMessage<'_>) -> Vec<(&'a str, &'a [u8])> {
    let mut list = ptr::null_mut();
    let mut found = Vec::new();
    // SAFETY: the list and all that it points to belong to the message. Names end in a zero byte,
    // and a value that is not null has `size` bytes.
    unsafe {
        if bindings::rd_kafka_message_headers(message.ptr(), &mut list) != NO_ERROR {
            return found;
        }
        for index in 0..bindings::rd_kafka_header_cnt(list) {
            let mut name = ptr::null();
            let mut value = ptr::null();
            let mut size = 0;
            let code =
                bindings::rd_kafka_header_get_all(list, index, &mut name, &mut value, &mut size);
            if code == NO_ERROR
                && !value.is_null()
                && let Ok(name) = CStr::from_ptr(name).to_str()
            {
                found.push((name, std::slice::from_raw_parts(value.cast(), size)));
            }
        }
    }
    found
}
