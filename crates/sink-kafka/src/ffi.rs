//! The few calls that the `rdkafka` crate has no safe form of.
//!
//! Every pointer here comes from a live reference, and none outlives it.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr;

use rdkafka::client::{Client, OAuthToken};
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as NO_ERROR;
use rdkafka::{ClientContext, bindings};
use rustix::io::{Errno, FdFlags, dup2, fcntl_setfd};
use spanfeed_core::{Error, Result};

use crate::relay::Relayed;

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

/// Gives a client that was made without brokers its brokers, to be reached only through its relay.
pub fn connect_through_relay<C: ClientContext + Relayed>(
    client: &Client<C>,
    brokers: &str,
) -> Result<()> {
    let brokers = CString::new(brokers).map_err(|_| Error::invalid("a broker has a zero byte"))?;
    // SAFETY: the crate hides a producer's settings until it exists, so the client's own copy is
    // changed. librdkafka reads this one only to connect, and it knows of no broker yet.
    unsafe {
        let settings = bindings::rd_kafka_conf(client.native_ptr()).cast_mut();
        bindings::rd_kafka_conf_set_connect_cb(settings, Some(connect::<C, _>));
        bindings::rd_kafka_brokers_add(client.native_ptr(), brokers.as_ptr());
    }
    Ok(())
}

/// Puts a relayed socket in the place of the one that librdkafka is about to connect.
unsafe extern "C" fn connect<C: Relayed, Address>(
    socket: c_int,
    _: *const Address,
    _: c_int,
    broker: *const c_char,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the crate passes the client's context, which outlives the client's threads. The name
    // ends in a zero byte. The socket is open, and librdkafka closes it.
    let (context, broker, mut socket) = unsafe {
        let socket = ManuallyDrop::new(OwnedFd::from_raw_fd(socket));
        (&*context.cast::<C>(), CStr::from_ptr(broker), socket)
    };
    let replace = |relayed| {
        dup2(relayed, &mut socket)?;
        Ok(fcntl_setfd(&*socket, FdFlags::CLOEXEC)?)
    };
    let relayed = context.relay().map(|relay| relay.connect(broker.to_string_lossy().into()));
    match relayed.map(|relayed| relayed.and_then(replace)) {
        Some(Ok(())) => 0,
        failed => {
            let code = failed.and_then(|outcome| outcome.err()?.raw_os_error());
            code.unwrap_or(Errno::IO.raw_os_error())
        }
    }
}

/// The headers that have a value and a UTF-8 name. The crate's own reader panics on other names.
pub fn headers<'a>(message: &'a BorrowedMessage<'_>) -> Vec<(&'a str, &'a [u8])> {
    let (mut list, mut found) = (ptr::null_mut(), Vec::new());
    // SAFETY: the list and all that it points to belong to the message. Names end in a zero byte,
    // and a value that is not null has `size` bytes.
    unsafe {
        if bindings::rd_kafka_message_headers(message.ptr(), &mut list) != NO_ERROR {
            return found;
        }
        for index in 0..bindings::rd_kafka_header_cnt(list) {
            let (mut name, mut value, mut size) = (ptr::null(), ptr::null(), 0);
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
