//! A broker's errors, sorted by whether another try can help.

use magnetar_proto::pb::{BaseCommand, ServerError};
use spanfeed_core::{Error, Result};

pub struct Refusal<'a> {
    pub code: ServerError,
    message: &'a str,
}

impl<'a> Refusal<'a> {
    /// The refusal that a broker's command holds, if any.
    pub fn of(command: &'a BaseCommand) -> Option<Self> {
        let (code, message) = if let Some(error) = &command.error {
            (error.error, &*error.message)
        } else if let Some(error) = &command.send_error {
            (error.error, &*error.message)
        } else if let Some(answer) = &command.lookup_topic_response {
            (answer.error?, answer.message())
        } else {
            let answer = command.partition_metadata_response.as_ref()?;
            (answer.error?, answer.message())
        };
        Some(Self { code: code.try_into().unwrap_or(ServerError::UnknownError), message })
    }

    pub fn to_error(&self) -> Error {
        let message = self.message.replace(char::is_control, " ");
        let text = format!("Pulsar answers {}: {message}", self.code.as_str_name());
        match self.code {
            ServerError::AuthenticationError
            | ServerError::AuthorizationError
            | ServerError::IncompatibleSchema
            | ServerError::InvalidTopicName
            | ServerError::NotAllowedError
            | ServerError::ProducerFenced
            | ServerError::TopicNotFound
            | ServerError::TopicTerminatedError
            | ServerError::UnsupportedVersionError
            // The broker has stored what came after the damaged entry, and its deduplication would
            // drop a second try as a repeat. A restart numbers the entries anew.
            | ServerError::ChecksumError => Error::invalid(text),
            _ => Error::unavailable(text),
        }
    }
}

/// The part of a broker's answer that `pick` takes, unless the answer is a refusal.
pub fn body_of<T>(answer: BaseCommand, pick: impl FnOnce(BaseCommand) -> Option<T>) -> Result<T> {
    if let Some(refusal) = Refusal::of(&answer) {
        return Err(refusal.to_error());
    }
    pick(answer).ok_or_else(|| Error::unavailable("Pulsar's answer does not fit the request"))
}
