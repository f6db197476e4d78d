//! The few calls that the `rdkafka` crate has no safe form of.
//!
//! Every pointer here comes from a live reference, and none outlives it.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::ptr;

use rdkafka::client::{Client, OAuthToken};
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as NO_ERROR;
use rdkafka::{ClientContext, bindings};
use spanfeed_core::{Error, Result};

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
