//! The ways in which a store fails a request.

use spanfeed_proto::errorpb;
use spanfeed_proto::kvrpcpb::KeyError;
use tonic::Status;

pub enum Failure {
    Region(Box<errorpb::Error>),
    /// Worded for an `error` field, and for a pair, in responses that have no such field.
    Request {
        error: String,
        abort: String,
    },
    Key(Box<KeyError>),
    Call(Status),
}

impl Failure {
    pub fn request(error: impl Into<String>) -> Self {
        let error = error.into();
        Self::Request { abort: format!("Error({error})"), error }
    }

    pub fn detailed(error: String, detail: String) -> Self {
        Self::Request { error, abort: format!("Error({detail})") }
    }

    pub fn region(message: String, fill: impl FnOnce(&mut errorpb::Error)) -> Self {
        let mut error = Box::new(errorpb::Error { message, ..Default::default() });
        fill(&mut error);
        Self::Region(error)
    }
}

impl From<Box<errorpb::Error>> for Failure {
    fn from(error: Box<errorpb::Error>) -> Self {
        Self::Region(error)
    }
}

impl From<Box<KeyError>> for Failure {
    fn from(error: Box<KeyError>) -> Self {
        Self::Key(error)
    }
}

pub fn stopping() -> Failure {
    Failure::Call(Status::unavailable("the store is stopping"))
}

pub fn lost_reply() -> Failure {
    Failure::Call(Status::unavailable("simulated loss of a reply"))
}

pub fn timed_out() -> Failure {
    Failure::Call(Status::deadline_exceeded("simulated timeout"))
}
